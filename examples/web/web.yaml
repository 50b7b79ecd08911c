name: web
replicas: 3
files: ./site
command: [node, server.mjs]
env: { GREETING: Hello }
ports: { http: auto }
health: { http: /healthz, every: 1s }
update: { parallel: 1, deadline: 30s }
