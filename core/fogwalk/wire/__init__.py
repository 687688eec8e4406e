"""What travels between machines, and how: frames, messages, TLS and MQTT."""
