name: words
kind: job
files: ./job
command: [./count.sh]
resources: { cpu: 0.5, memory: 64Mi }
timeout: 5m
retries: 1
keepFor: 1h
