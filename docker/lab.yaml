# The definition that compose.yaml serves, as process-captures/lab. Paths are the containers'.
captures: /data/captures
catalog: /data/catalog
cron: "* * * * *"
scheduler: tcp://scheduler:8786
