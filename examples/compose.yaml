# Two containers as the hosts of one fabric, with no capability, user namespace or daemon. The
# image is that of docs/ci.md, with rdmacm-utils.
#
#     docker compose up --detach
#     docker compose exec client anyrdma cluster partition client server
#     docker compose exec client anyrdma cluster heal
#     docker compose exec client anyrdma top
x-host: &host
  image: ${IMAGE:-anyrdma}
  cap_drop: [ALL]
  environment:
    ANYRDMA_FABRIC: /fabric # the same as --fabric, for every command
  volumes: [fabric:/fabric]

services:
  server:
    <<: *host
    hostname: server
    command: anyrdma run -- rping -s -P
  client:
    <<: *host
    hostname: client
    depends_on: [server]
    # A partition that outlasts the retries can end rping, so it starts again.
    command: sh -c 'while :; do anyrdma run -- rping -c -a server -V; sleep 1; done'

volumes:
  fabric:
