FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package dragonfly-operator --package dragonfly-node-agent --package dragonfly-backup

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/dragonfly-operator /manager
COPY --from=build /source/target/release/dragonfly-node-agent /node-agent
COPY --from=build /source/target/release/dragonfly-backup /dragonfly-backup
# By number, so that kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/manager"]
