"""Takes the default network's training steps, many in one TensorFlow call.

For most of the fit, each member leaves a different tenth of the rows out. How much worse it does on them than the other
members, which learn from them, sets the pressure against memorising, step by step. So nothing needs to stop early.

Every weight is in one vector, and no shape is fixed, so a step is a few operations and is traced once for any table.
"""

import threading
from functools import cache
from typing import Any, NamedTuple

from denserve_training.fitting.ensemble.rules import Rule
from denserve_training.network.ensemble.layers import MEMBERS, RANKS, Inputs, Weights, member_outputs
from denserve_training.network.ensemble.model import MAX_LOG, Objective
from denserve_training.network.ensemble.ramps import Ramps
from denserve_training.network.quiet_keras import tf

_MOMENTUM = 0.9
_VARIANCE_MOMENTUM = 0.95
_MIN_PRESSURE = 0.6
_NO_SIGNAL_PRESSURE = 3.0
_MAX_DECAY_PRESSURE = 10.0
_FULLY_SMOOTHED = 0.15  # The share of the variance left from which labels get all their smoothing.
_MIN_SMOOTHED_SHARE = 0.2
_MIN_BASELINE_ERROR = 1e-9  # In one fold, every label may be the same.
_NOISE_WEIGHT = 0.1
_MAX_NOISE_GRADIENT = 5.0
_COIN_DEVIATION = 0.5

_tracing = threading.Lock()


class State(NamedTuple):
    """All that a checkpoint needs."""

    weights: Any
    momentum: Any
    variance: Any
    # Running sums of squared errors on the rows that a member leaves out: its own, the others', and the baseline's.
    errors: Any
    step: Any


class Rows(NamedTuple):
    inputs: Inputs
    target_table: Any
    target_indices: Any
    target_mean: Any
    smoothing: Any
    weights: Any  # Over the size of a batch.
    folds: Any  # Member i leaves out fold i.


class Schedule(NamedTuple):
    batches: Any  # Steps x rows.
    rates: Any
    watched_steps: Any  # After these, every member learns from every row, and the pressure stays as it is.
    renewal: Any  # The share of the running sums that a step replaces.
    usual_gap: Any  # The gap between the errors at which the pressure is about 1.


class Problem(NamedTuple):
    rows: Rows
    schedule: Schedule
    ramps: Ramps
    owners: Any
    shapes: Weights
    rule: Rule  # For each weight in the vector.


def _reals(rank: int) -> Any:
    return tf.TensorSpec([None] * rank, tf.float32)


def _wholes(rank: int) -> Any:
    return tf.TensorSpec([None] * rank, tf.int32)


STATE = State(_reals(1), _reals(1), _reals(1), _reals(1), _wholes(0))
PROBLEM = Problem(
    rows=Rows(
        Inputs(_reals(2), _reals(2), _wholes(2)), _reals(2), _wholes(1), _reals(1), _reals(0), _reals(1), _wholes(1)
    ),
    schedule=Schedule(_wholes(2), _reals(1), _wholes(0), _reals(0), _reals(0)),
    ramps=Ramps(_reals(3), _reals(3), _reals(3), _reals(4)),
    owners=_wholes(1),
    shapes=Weights(*map(_wholes, [1] * len(RANKS))),
    rule=Rule(*map(_reals, [1] * len(Rule._fields))),
)


def as_tensors(spec: Any, value: Any) -> Any:
    """Convert arrays to the tensors that PROBLEM or STATE describes."""
    return tf.nest.map_structure(
        lambda kind, array: tf.constant(array.astype(kind.dtype.as_numpy_dtype, copy=False)), spec, value
    )


def take_steps(objective: Objective, problem: Problem, state: State, end: int) -> State:
    """Step on until step number `end`. Several threads may call this at once, each inside `float32_on_cpu`."""
    with _tracing:
        loop = _traced_loop(objective)
    return State(*loop(problem, state, tf.constant(end)))


@cache
def _traced_loop(objective: Objective) -> Any:
    def loop(problem: Problem, state: State, end: Any) -> State:
        def step(state: State) -> list[State]:
            return [_step(objective, problem, state)]

        [last] = tf.while_loop(lambda state: state.step < end, step, [state], parallel_iterations=1)
        return State(*last)

    return tf.function(loop, input_signature=[PROBLEM, STATE, _wholes(0)], autograph=False).get_concrete_function()


def _step(objective: Objective, problem: Problem, state: State) -> State:
    rows = problem.rows
    schedule = problem.schedule
    batch = schedule.batches[state.step]
    weights = _unflatten(state.weights, problem.shapes)
    with tf.GradientTape() as tape:
        tape.watch(weights)
        inputs = Inputs(*(tf.gather(block, batch) for block in rows.inputs))
        outputs = member_outputs(weights, problem.ramps, problem.owners, inputs)
    targets = tf.gather(rows.target_table, tf.gather(rows.target_indices, batch))
    errors, output_gradients = _errors_and_gradients(objective, outputs, targets)

    is_watching = tf.cast(state.step < schedule.watched_steps, tf.float32)
    row_weights = tf.gather(rows.weights, batch)
    left_out = is_watching * row_weights * tf.one_hot(tf.gather(rows.folds, batch), MEMBERS, axis=0)
    sums = _error_sums(errors, targets - rows.target_mean, left_out)
    running = state.errors + is_watching * schedule.renewal * (sums - state.errors)

    # Smoothing labels towards the classes' shares, and not evenly, leaves a rare event rare. A clean table needs less.
    need = tf.clip_by_value(running[0] / running[2] / _FULLY_SMOOTHED, _MIN_SMOOTHED_SHARE, 1)
    output_gradients += rows.smoothing * need * (targets - rows.target_mean)
    parts = tape.gradient(outputs, weights, output_gradients * (row_weights - left_out)[:, :, None])
    gradient = tf.concat([tf.reshape(part, [-1]) for part in parts], axis=0)
    return _adamw(problem, state._replace(errors=running), gradient)


def _unflatten(vector: Any, shapes: Weights) -> Weights:
    pieces = tf.split(vector, tf.stack([tf.reduce_prod(shape) for shape in shapes]), num=len(RANKS))
    ranked = (tf.ensure_shape(shape, [rank]) for shape, rank in zip(shapes, RANKS, strict=True))
    return Weights(*map(tf.reshape, pieces, ranked, strict=True))


def _errors_and_gradients(objective: Objective, outputs: Any, targets: Any) -> tuple[Any, Any]:
    """Return each member's error on each row, and the gradient of its loss by its outputs."""
    if objective == "binary":
        errors = tf.sigmoid(outputs) - targets
        return errors, errors
    if objective == "multiclass":
        errors = tf.nn.softmax(outputs) - targets
        return errors, errors
    answers, log_noise = tf.split(outputs, 2, axis=2)
    if objective != "squared":
        answers = tf.exp(tf.minimum(answers, MAX_LOG))
    errors = answers - targets
    gradients = errors
    if objective == "tweedie":  # With a power of 1.5.
        gradients *= tf.math.rsqrt(answers + 1e-6)
    # Sized as a coin toss's, so that the penalties weigh against the noise that is left, whatever its units.
    gradients *= _COIN_DEVIATION * tf.math.rsqrt(tf.reduce_mean(tf.square(gradients)) + 1e-4)
    # The noise is the scale of a Laplace distribution of the errors.
    noise = tf.exp(tf.maximum(log_noise, -MAX_LOG))
    noise_gradients = tf.maximum(1 - tf.abs(errors) / noise, -_MAX_NOISE_GRADIENT)
    return errors, tf.concat([gradients, _NOISE_WEIGHT * noise_gradients], axis=2)


def _error_sums(errors: Any, baseline_errors: Any, left_out: Any) -> Any:
    """Sum this batch's share of `State.errors`. `left_out` has each row's weight where a member leaves it out."""
    watched = tf.reduce_sum(left_out, axis=0)
    squares = tf.reduce_sum(tf.square(errors), axis=2)
    own = tf.reduce_sum(squares * left_out)
    others = tf.reduce_sum(squares * (watched - left_out)) / (MEMBERS - 1)
    baseline = tf.reduce_sum(tf.reduce_sum(tf.square(baseline_errors), axis=1) * watched)
    return tf.stack([own, others, tf.maximum(baseline, _MIN_BASELINE_ERROR)])


def _adamw(problem: Problem, state: State, gradient: Any) -> State:
    """Take a step of AdamW, with each weight's own speed, decay and L1 penalty."""
    schedule = problem.schedule
    rule = problem.rule
    own, others, baseline = tf.unstack(state.errors, 3)
    unexplained = tf.minimum(own / baseline, 1)
    # Memorising is pressed against in proportion, and hardest where little of the target can be foretold.
    pressure = _MIN_PRESSURE + tf.maximum(own - others, 0) / baseline / schedule.usual_gap * unexplained**1.5
    # Where next to nothing can, that gap is too noisy to rely on. This starts late, to let a hard pattern be found.
    elapsed = tf.minimum(tf.cast(state.step / (schedule.watched_steps + 1), tf.float32), 1)
    pressure += _NO_SIGNAL_PRESSURE * unexplained**8 * elapsed**2

    gradient += (unexplained**6 * rule.penalty + pressure * rule.pressed_penalty) * tf.sign(state.weights)
    momentum = state.momentum + (1 - _MOMENTUM) * (gradient - state.momentum)
    variance = state.variance + (1 - _VARIANCE_MOMENTUM) * (tf.square(gradient) - state.variance)
    decay = rule.decay + tf.minimum(pressure, _MAX_DECAY_PRESSURE) * rule.pressed_decay
    change = rule.speed * momentum * tf.math.rsqrt(variance + 1e-16) + decay * state.weights
    return State(state.weights - schedule.rates[state.step] * change, momentum, variance, state.errors, state.step + 1)
