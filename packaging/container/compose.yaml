# Puts framewarden in the place of the RQD of OpenCue's sandbox, which keeps its variables, port and
# volumes. Build the image, and then in OpenCue's folder, with Compose 2.24 or later:
#
#   docker compose -f docker-compose.yml -f PATH/TO/compose.yaml up
services:
  rqd:
    image: framewarden
    build: !reset null
    pull_policy: never
    # The sandbox's folders may belong to root, and its RQD runs every frame as root.
    user: root
    environment:
      - FRAMEWARDEN_RUN_AS=agent
    healthcheck:
      test: [CMD, framewarden, doctor]
      start_period: 30s
