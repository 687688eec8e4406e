# A node on one machine of a swarm. Deploy it once for each machine, from a manager:
#
#   for name in rack1 rack2 rack3; do
#     IMAGE=$(ssh $name docker image inspect --format '{{.Id}}' fogwalk:0.1.0) \
#       MACHINE=$name INVITE=$PWD/$name.invite \
#       docker stack deploy --resolve-image never -c stack.yaml fogwalk-$name
#   done
#
# The invitation travels as a secret, which Swarm hands only to the machine that runs its node.
version: "3.8"

services:
  node:
    image: ${IMAGE:-fogwalk:0.1.0}
    command: [node, --invite, /run/secrets/invite]
    environment:
      FOGWALK_SERVICES: ${FOGWALK_SERVICES:-}
    secrets:
      - {source: invite, uid: "65534", gid: "65534", mode: 0400}
    networks: [devices]
    volumes:
      - state:/var/lib/fogwalk
      - {type: tmpfs, target: /tmp}
    # Longer than the 30 s in which the node finishes the tasks that it accepted.
    stop_grace_period: 40s
    init: true
    read_only: true
    cap_drop: [ALL]
    deploy:
      placement:
        constraints: ["node.hostname == ${MACHINE:?set MACHINE to a host name in docker node ls}"]

secrets:
  invite:
    file: ${INVITE:?set INVITE to the full path of the invitation}

volumes:
  state:

# A device picks one node and checks its name, so the routing mesh must not stand between them.
networks:
  devices:
    external: true
    name: ${NETWORK:-host}
