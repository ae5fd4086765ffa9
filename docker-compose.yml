# docker compose up    serves ./models on the CPU. See docs/docker.md.
services:
  denserve:
    image: denserve:cpu
    build:
      context: .
      target: cpu
    pull_policy: never  # Built here when missing; `up --build` rebuilds.
    ports:
      - "127.0.0.1:${DENSERVE_PORT:-8000}:8000"
    environment:
      # Any value turns the Host check on. Addresses and names with no dots, such as "denserve", always pass it.
      DENSERVE_ALLOWED_HOSTS: ${DENSERVE_ALLOWED_HOSTS:-localhost}
      DENSERVE_WORKERS: ${DENSERVE_WORKERS:-1}
    volumes:
      - type: bind
        source: ./models
        target: /models
        read_only: true
        bind:
          create_host_path: false
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  # docker compose run --rm --user "$(id -u):$(id -g)" train train data/FILE.csv --target COLUMN --name NAME
  train:
    profiles: [train]
    image: denserve:train
    build:
      context: .
      target: train
    pull_policy: never
    init: true  # As process 1, Python would ignore SIGTERM.
    volumes:
      # Left to Docker, a missing folder would be made for root.
      - type: bind
        source: ./data
        target: /data
        read_only: true
        bind:
          create_host_path: false
      - type: bind
        source: ./models
        target: /models
        bind:
          create_host_path: false
    security_opt: ["no-new-privileges:true"]
