# REPLICAS=3 docker compose -f docker-compose.yml -f deploy/replicas.yml up
services:
  api:
    ports: !reset []
    deploy:
      replicas: ${REPLICAS:-2}

  nginx:
    image: ${NGINX_IMAGE:-nginx:stable}
    ports: ["${TABSERVE_BIND:-127.0.0.1}:${TABSERVE_PORT:-8000}:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    # nginx looks the replicas up when it starts, so it starts after them and restarts with them.
    depends_on:
      api: { condition: service_started, restart: true }
    user: "10001:10001"
    read_only: true
    tmpfs: ["/tmp:mode=1777"]
    cap_drop: [ALL]
    restart: unless-stopped
