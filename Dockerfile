# The image holds proa, the libraries that it links, the static launcher, root certificates and
# time zones: no shell.
# scripts/build-image makes the same for the tests, and reads USER and ENTRYPOINT from here.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN scripts/build-root /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/proa"]
