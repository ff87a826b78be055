//! `/healthz`, `/readyz`, `/metrics` and `/runbook`.

use std::future::IntoFuture;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::Html;
use axum::routing::get;
use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::flags::{Bind, Flags};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Neither probe asks the API server: its outage is no reason to restart the operator.
pub async fn serve(
    flags: &Flags,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
    metrics: Arc<Registry>,
) -> Result<()> {
    let ready = async move || match is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => {
            (StatusCode::SERVICE_UNAVAILABLE, "the first lists have not arrived: see the log\n")
        }
    };
    let probes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    listen(&flags.health_probe_bind_address, probes)
        .await
        .context("--health-probe-bind-address")?;
    let scrape = async move || {
        let mut page = String::new();
        // Writing to a string cannot fail.
        text::encode(&mut page, &metrics).ok();
        ([(header::CONTENT_TYPE, OPEN_METRICS)], page)
    };
    let routes =
        Router::new().route("/metrics", get(scrape)).route("/runbook", get(async || runbook()));
    listen(&flags.metrics_bind_address, routes).await.context("--metrics-bind-address")
}

/// With an anchor for each alert, as a forge would give it.
fn runbook() -> Html<String> {
    let text = include_str!("../../docs/runbook.md").replace('&', "&amp;").replace('<', "&lt;");
    let line = |line: &str| match line.strip_prefix("## ") {
        Some(alert) => format!(r#"<h2 id="{}">{alert}</h2>"#, alert.to_lowercase()),
        None => format!("{line}\n"),
    };
    let body: String = text.lines().map(line).collect();
    Html(format!(
        r#"<!doctype html><title>Runbook</title><body style="white-space: pre-wrap; font-family: monospace">{body}"#
    ))
}

async fn listen(bind: &Bind, routes: Router) -> Result<()> {
    let Some(address) = bind.0 else { return Ok(()) };
    let listener = match TcpListener::bind(address).await {
        // The kernel may have no IPv6.
        Err(_) if address.ip().is_unspecified() => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    };
    tokio::spawn(
        axum::serve(listener.with_context(|| format!("cannot listen on {address}"))?, routes)
            .into_future(),
    );
    Ok(())
}
