# The digits demo as a scheduler and three parties: docker compose up
# Each party ends with model.hmr and report.html in its own volume, under state/.
name: hmr

x-member: &member
  image: hmr-multiparty
  pull_policy: never # `setup` builds it
  init: true
  cap_drop: [ALL]

x-checks: &checks
  interval: 5s
  timeout: 15s
  retries: 12
  start_period: 60s

x-party: &party
  <<: *member
  command: [hmr, party, /srv/hmr/party.invite, /srv/hmr/party.toml, --state, /srv/hmr/state]
  # Not service_healthy: after a finished run the scheduler exits at once. A party waits for it by itself.
  depends_on:
    setup: {condition: service_completed_successfully}
    scheduler: {condition: service_started}
  healthcheck:
    <<: *checks
    test: [CMD, hmr, health, /srv/hmr/state, --address, "127.0.0.1:7410"]

services:
  # Stands in for the people who would run `hmr init` and post the invitations. Only it sees every volume.
  setup:
    <<: *member
    build:
      context: .
      args: [BASE_IMAGE, PIP_INDEX_URL, TORCH_INDEX_URL, EXTRAS] # from the environment, where they are set
    working_dir: /app
    command: [python, examples/compose_setup.py, /srv/setup]
    network_mode: none
    volumes:
      - scheduler:/srv/setup/scheduler
      - north:/srv/setup/north
      - south:/srv/setup/south
      - east:/srv/setup/east

  scheduler:
    <<: *member
    command: [hmr, scheduler, /srv/hmr/federation]
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      <<: *checks
      test: [CMD, hmr, health, /srv/hmr/federation, --address, "127.0.0.1:7400"]
    volumes: ["scheduler:/srv/hmr"]

  north:
    <<: *party
    volumes: ["north:/srv/hmr"]

  south:
    <<: *party
    volumes: ["south:/srv/hmr"]

  east:
    <<: *party
    volumes: ["east:/srv/hmr"]

volumes:
  scheduler:
  north:
  south:
  east:
