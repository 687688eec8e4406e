# Written by `fogwalk compose`. Change the scenario, and write it again.
# With this file, a switch starts a real container:
#   docker compose -f compose.yaml -f compose.docker.yaml up
# It gives each node the Docker socket. Whoever controls a node then has root on this host.
# For rootless Docker, set DOCKER_SOCKET to the path of its socket.
services:
  node-kiosk: &id001
    environment: {FOGWALK_WORKERS: container}
    volumes: ['${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock']
  node-cafe: *id001
  node-library: *id001
