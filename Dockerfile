FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package dragonfly-operator

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/dragonfly-operator /manager
# By number, so that kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/manager"]
