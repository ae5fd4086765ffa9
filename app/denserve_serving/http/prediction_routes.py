"""Documents the routes that ask for predictions. The middleware answers them, unless the path can name no version."""

from fastapi.routing import APIRoute

from denserve_serving.errors import NotFoundError
from denserve_serving.http.openapi import json_body, path_parameters, refusals
from denserve_serving.http.protocol_routes import OPEN_INFERENCE, OPEN_INFERENCE_PATHS, TF_SERVING, TF_SERVING_PATHS
from denserve_serving.http.schemas import ExplainReply, PredictReply, PredictRequest


def predict():  # type: ignore[no-untyped-def]  # FastAPI would take a return type for the reply's.
    """Answers for rows. The body is read as JSON whatever its Content-Type."""
    raise NotFoundError("no such model or version: a version is a whole number", "no_such_version")


def prediction_routes() -> list[APIRoute]:
    responses = refusals(400, 404, 413, 422, 503)
    body = {"requestBody": json_body(PredictRequest.model_json_schema())}
    routes = [
        APIRoute(
            "/predict", predict, methods=["POST"], response_model=PredictReply, responses=responses, openapi_extra=body
        ),
        APIRoute(
            "/explain",
            predict,
            methods=["POST"],
            summary="Explain",
            description="The answers of /predict, with each row's activations and each feature's contribution.",
            response_model=ExplainReply,
            responses=responses,
            openapi_extra=body,
        ),
    ]
    routes.append(_protocol_route("SageMaker and MLflow", "/invocations"))
    routes += [_protocol_route(TF_SERVING, f"{path}:predict") for path in TF_SERVING_PATHS]
    routes += [_protocol_route(OPEN_INFERENCE, f"{path}/infer") for path in OPEN_INFERENCE_PATHS]
    return routes


def _protocol_route(tag: str, path: str) -> APIRoute:
    return APIRoute(
        path,
        predict,
        methods=["POST"],
        tags=[tag],
        responses=refusals(400, 404, 503, 413),
        openapi_extra={"parameters": path_parameters(path), "requestBody": json_body({"type": "object"})},
    )
