# Written by `fogwalk compose`. Change the scenario, and write it again.
# Run `docker compose up` here. Results go to ./results.
services:
  emulator:
    image: fogwalk:0.1.0
    user: '0'
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [emulate, testbed, --compose=/compose.yaml, --out=/results]
    cap_add: [NET_ADMIN, DAC_OVERRIDE, CHOWN]
    sysctls: {net.ipv4.tcp_wmem: 4096 131072 67108864, net.ipv4.tcp_rmem: 4096 1048576 67108864, net.ipv4.tcp_congestion_control: reno,
      net.ipv4.tcp_slow_start_after_idle: '0', net.ipv4.tcp_no_metrics_save: '1'}
    networks: [devices, nodes]
    volumes: ['invites:/invites', './results:/results', './compose.yaml:/compose.yaml:ro']
  broker:
    image: fogwalk:0.1.0
    user: '0'
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    command: [join, --once, /invites/broker.invite]
    cap_add: [DAC_OVERRIDE]
    depends_on: [emulator]
    networks: [devices, nodes]
    volumes: ['invites:/invites:ro']
  node-kiosk:
    image: fogwalk:0.1.0
    user: '0'
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    command: [join, --once, /invites/kiosk.invite]
    cap_add: [DAC_OVERRIDE]
    depends_on: [emulator]
    networks: [nodes]
    volumes: ['invites:/invites:ro']
  node-cafe:
    image: fogwalk:0.1.0
    user: '0'
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    command: [join, --once, /invites/cafe.invite]
    cap_add: [DAC_OVERRIDE]
    depends_on: [emulator]
    networks: [nodes]
    volumes: ['invites:/invites:ro']
  node-library:
    image: fogwalk:0.1.0
    user: '0'
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    command: [join, --once, /invites/library.invite]
    cap_add: [DAC_OVERRIDE]
    depends_on: [emulator]
    networks: [nodes]
    volumes: ['invites:/invites:ro']
  device-device:
    image: fogwalk:0.1.0
    user: '0'
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    command: [join, --once, /invites/device.invite]
    cap_add: [DAC_OVERRIDE]
    depends_on: [emulator]
    networks: [devices]
    volumes: ['invites:/invites:ro']
networks:
  devices: {internal: true}
  nodes: {internal: true}
volumes:
  invites: {}
