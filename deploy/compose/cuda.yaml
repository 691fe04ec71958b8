# Pass this file after compose.yaml to serve from an NVIDIA card. The host needs NVIDIA's Container
# Toolkit.
services:
  reprise:
    image: reprise:cuda
    build: {target: cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
