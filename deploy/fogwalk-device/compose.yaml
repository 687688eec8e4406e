# One device's agent. Its socket is in the usual place, so the owner's programs need no setting.
#
#   mkdir -p ~/.local/state/fogwalk
#   INVITE=$PWD/pi.invite OWNER=$(id -u):$(id -g) docker compose up -d
services:
  agent:
    image: ${IMAGE:-fogwalk:0.1.0}
    pull_policy: never
    command: [agent, --invite, /run/member.invite]
    user: ${OWNER:?set OWNER to the uid:gid that owns the invitation}
    network_mode: ${NETWORK:-host}
    volumes:
      - type: bind
        source: ${INVITE:?set INVITE to the full path of the invitation}
        target: /run/member.invite
        read_only: true
      - type: bind
        source: ${STATE:-~/.local/state/fogwalk}
        target: /var/lib/fogwalk
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
