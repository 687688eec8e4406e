# One node, with process workers. On the host's network it advertises the host's own address.
#
#   mkdir -p ~/.local/state/fogwalk
#   INVITE=$PWD/desktop.invite OWNER=$(id -u):$(id -g) docker compose up -d
#
# To serve your own code, add CODE=/its/folder FOGWALK_SERVICES=file.py:function.
services:
  node:
    image: ${IMAGE:-fogwalk:0.1.0}
    pull_policy: never
    command: [node, --invite, /run/member.invite]
    user: ${OWNER:?set OWNER to the uid:gid that owns the invitation}
    network_mode: ${NETWORK:-host}
    environment: [FOGWALK_SERVICES, FOGWALK_SLOTS, FOGWALK_BSSIDS, FOGWALK_METRICS]
    working_dir: /service
    volumes:
      - type: bind
        source: ${INVITE:?set INVITE to the full path of the invitation}
        target: /run/member.invite
        read_only: true
      - type: bind
        source: ${STATE:-~/.local/state/fogwalk}
        target: /var/lib/fogwalk
      - type: bind
        source: ${CODE:-../../examples}
        target: /service
        read_only: true
    # Longer than the 30 s in which the node finishes the tasks that it accepted.
    stop_grace_period: 40s
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
