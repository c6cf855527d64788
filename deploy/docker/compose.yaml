# Put runfare.toml in ./config and any secrets in ./secrets.env, then: docker compose up --detach --build
name: runfare

services:
  runfare:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    image: runfare
    restart: unless-stopped
    init: true
    env_file:
      - path: secrets.env
        required: false
    ports:
      - "127.0.0.1:8080:8080" # the digest has no login, so it stays on this machine
    volumes:
      # The folder, not the file: an editor replaces the file, and a mount of it would keep the old one.
      - ./config:/config:ro
      - data:/data
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 2g
    stop_grace_period: 1m # long enough for a cycle in progress to finish
    logging:
      driver: local # rotates

volumes:
  data:
