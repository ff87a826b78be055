//! How long a change takes to reach the last of three pods.

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::{Instance, password, user_manifest};
use dragonfly_suite::pki::Certificate;
use serde_json::json;
use tokio::time::Instant;

use crate::report::median_and_worst;

pub async fn table(count: usize) -> Result<String> {
    let namespace = Namespace::create("bench").await?;
    let file = |password: &str| json!({"file": format!("user filed on >{password} ~* +@all")});
    for secret in ["auth", "app"] {
        namespace.secret(secret, json!({"password": "first"})).await?;
    }
    namespace.secret("acl", file("first")).await?;
    namespace.secret("tls", Certificate::new(None).await?.secret()?).await?;
    let spec = json!({"instanceSelector": {}, "passwordFromSecret": {"name": "app", "key": "password"}, "rules": ["+@all"]});
    namespace.apply(user_manifest("app", spec)).await?;
    let plain = Instance::create(&namespace, "plain", json!({"replicas": 3, "authentication": password(), "aclFromSecret": {"name": "acl", "key": "file"}})).await?;
    let secure = Instance::create(
        &namespace,
        "secure",
        json!({"replicas": 3, "authentication": password(), "tlsSecretRef": {"name": "tls"}}),
    )
    .await?;
    tokio::try_join!(plain.whole(), secure.whole())?;

    let mut table = String::from(
        "| Change, 3 pods | Runs | Until the last pod has it, median | Worst |\n|---|--:|--:|--:|\n",
    );
    for change in ["Password", "User's password", "Setting", "ACL file", "Certificate"] {
        let mut times = Vec::new();
        for run in 100..100 + count {
            let (word, certificate) = (run.to_string(), Certificate::new(None).await?);
            let began = Instant::now();
            match change {
                "Password" | "User's password" => {
                    let (secret, user) =
                        if change == "Password" { ("auth", "default") } else { ("app", "app") };
                    namespace.secret(secret, json!({"password": word})).await?;
                    plain.await_login(user, &word, true).await?;
                }
                "Setting" => {
                    plain.edit(json!({"config": {"slowlog_max_len": run}})).await?;
                    plain
                        .on_every_pod("it is set", async |pod| {
                            ensure!(
                                plain.admin(pod).await?.setting("slowlog_max_len").await? == word
                            );
                            Ok(())
                        })
                        .await?;
                }
                "ACL file" => {
                    namespace.secret("acl", file(&word)).await?;
                    plain.await_login("filed", &word, true).await?;
                }
                _ => {
                    namespace.secret("tls", certificate.secret()?).await?;
                    secure
                        .on_every_pod("it is shown", async |pod| {
                            ensure!(
                                certificate
                                    .ask(&secure.ip(pod).await?, 6379, None, "PING\n")
                                    .await?
                                    .contains("NOAUTH")
                            );
                            Ok(())
                        })
                        .await?;
                }
            }
            times.push(began.elapsed().as_secs_f64());
        }
        let (median, worst) = median_and_worst(times);
        table += &format!("| {change} | {count} | {median:.2} s | {worst:.2} s |\n");
    }
    namespace.remove().await.map(|()| table)
}
