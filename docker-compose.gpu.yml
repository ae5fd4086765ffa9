# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up    serves on an NVIDIA GPU, or refuses to start.
services:
  denserve:
    image: denserve:gpu
    build:
      target: gpu
    environment:
      DENSERVE_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
