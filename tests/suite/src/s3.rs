//! The lab's S3 server, and a mock for servers that were built without S3.

use anyhow::Result;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::cluster::{OWN_ADDRESS, run, runs_real_server, server_in_use};

/// It has the bucket `lab`, whose key and secret are `lab` too.
pub const ADDRESS: &str = "10.77.0.1:8333";

/// Whether the server can keep its own snapshots in a bucket.
pub async fn server_has_s3() -> Result<bool> {
    Ok(runs_real_server()? && run("grep", &["-q", "Aws::S3", &server_in_use()?], "").await.is_ok())
}

/// `path` follows the bucket's name.
pub async fn request(flags: &[&str], path: &str) -> Result<String> {
    let url = format!("http://{ADDRESS}/lab{path}");
    let signed = ["-fsS", "--aws-sigv4", "aws:amz:lab:s3", "--user", "lab:lab", &url];
    run(
        "curl",
        &[&signed, &["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"][..], flags].concat(),
        "",
    )
    .await
}

/// The keys under a path.
pub async fn objects(path: &str) -> Result<Vec<String>> {
    let listing = listing(path).await?;
    Ok(listing
        .split("<Key>")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once('<')?.0.into()))
        .collect())
}

/// Points a spec that has `args` at the bucket `lab`, under this path.
pub async fn save_to(spec: &mut Value, path: &str) -> Result<()> {
    let address = if server_has_s3().await? { ADDRESS.into() } else { empty_bucket().await? };
    let flags = [format!("--s3_endpoint={address}"), "--s3_use_https=false".into()];
    spec["args"].as_array_mut().unwrap().extend(flags.map(Value::from));
    let variables = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"];
    spec["env"] = json!(variables.map(|name| json!({"name": name, "value": "lab"})));
    spec["snapshot"]["dir"] = json!(format!("s3://lab/{path}"));
    Ok(())
}

/// The names, times and digests of the objects under a path.
pub async fn listing(path: &str) -> Result<String> {
    request(&[], &format!("?prefix={}", path.replace('/', "%2F"))).await
}

/// Answers every request as S3 answers the listing of an empty bucket. The real server lists its
/// snapshot path at start, and ends if it cannot.
async fn empty_bucket() -> Result<String> {
    let listener = TcpListener::bind((OWN_ADDRESS, 0)).await?;
    let address = listener.local_addr()?.to_string();
    let body = "<ListBucketResult><IsTruncated>false</IsTruncated><KeyCount>0</KeyCount></ListBucketResult>";
    let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut lines, reply) = (BufReader::new(stream).lines(), reply.clone());
            tokio::spawn(async move {
                while let Ok(Some(line)) = lines.next_line().await {
                    if line.is_empty() {
                        lines.get_mut().write_all(reply.as_bytes()).await.ok();
                    }
                }
            });
        }
    });
    Ok(address)
}
