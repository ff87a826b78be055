//! A bucket for snapshots: on the lab's S3 server if there is one, or else a mock that stays empty.

use anyhow::Result;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::cluster::{OWN_ADDRESS, lab_state, run, runs_real_server};

/// Its address, if the lab has an S3 server and the pods can use it.
pub fn real_s3() -> Result<Option<String>> {
    let address = std::fs::read_to_string(lab_state("backups/s3-address")?).ok();
    Ok(if runs_real_server()? { address.map(|address| address.trim().into()) } else { None })
}

/// Points a spec that has `args` at the bucket `lab`, under this path.
pub async fn save_to(spec: &mut Value, path: &str) -> Result<()> {
    let address = match real_s3()? {
        Some(address) => address,
        None => empty_bucket().await?,
    };
    let flags = [format!("--s3_endpoint={address}"), "--s3_use_https=false".into()];
    spec["args"].as_array_mut().unwrap().extend(flags.map(Value::from));
    let variables = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"];
    spec["env"] = json!(variables.map(|name| json!({"name": name, "value": "lab"})));
    spec["snapshot"]["dir"] = json!(format!("s3://lab/{path}"));
    Ok(())
}

/// The names, times and digests of the objects under a path, if there is a real server.
pub async fn listing(path: &str) -> Result<Option<String>> {
    let Some(address) = real_s3()? else { return Ok(None) };
    let url = format!("http://{address}/lab?prefix={path}");
    run("curl", &["-fsS", "--aws-sigv4", "aws:amz:lab:s3", "--user", "lab:lab", &url], "")
        .await
        .map(Some)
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
