# The image holds proa, ONNX Runtime, the libraries that they link, the static launcher, root
# certificates and time zones: no shell.
# scripts/build-image makes the same for the tests, and reads USER and ENTRYPOINT from here.
FROM rust:1.95-bookworm AS build
# pip fetches ONNX Runtime's wheel.
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
WORKDIR /source
COPY . .
RUN scripts/build-root /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/proa"]
