//! The pods' probes and hooks, as the operator builds them, against a server on loopback. Each test
//! runs with the official image's tools and with busybox's.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dragonfly_operator::build::{self, Blueprint};
use dragonfly_suite::eventually;
use dragonfly_suite::server::Connection;
use serde_json::{Value, json};

use crate::process::{HOST, Server, free_port};

#[derive(Clone, Copy)]
enum Shell {
    Dash,
    Busybox,
}

struct Pod {
    server: Server,
    shell: Shell,
    template: Value,
    /// Of the scripts that go on in the background.
    groups: Vec<u32>,
    env: Vec<(&'static str, &'static str)>,
}

const SHUT: [(&str, &str); 1] = [("DFLY_maxclients", "0")];

impl Pod {
    fn new(shell: Shell, server: Server, spec: Value) -> Result<Self> {
        let spec = serde_json::from_value(spec)?;
        let set = build::stateful_set(Blueprint::new("cache", &spec), &Default::default(), 0);
        let template = set.ok().context("the spec is refused")?.body["spec"]["template"].take();
        Ok(Self { server, shell, template, groups: Vec::new(), env: Vec::new() })
    }

    fn command(&self, words: &Value) -> Result<Command> {
        let words: Vec<String> = serde_json::from_value(words.clone())?;
        let dir = &self.server.dir;
        let script = words[2]
            .replace("9999", &self.server.admin_port.to_string())
            .replace("6379", &self.server.port.to_string())
            .replace("localhost", HOST)
            // No process of this machine is ended.
            .replace("/proc/[0-9]*", &dir.display().to_string())
            .replace("/proc/1/fd/2", &format!("{}/log", dir.display()))
            .replace("/etc/dragonfly/tls", &dir.display().to_string());
        let (mut command, tools) = match self.shell {
            Shell::Dash => {
                (Command::new("dash"), r#"nc() { nc.openbsd "$@"; }; awk() { mawk "$@"; }"#)
            }
            // It runs its own applets, whatever the PATH. Dragonfly's Alpine image has OpenBSD's nc
            // too: the server does not reply to busybox's, which half closes the connection.
            Shell::Busybox => (
                Command::new("busybox"),
                r#"own=$(command -v nc.openbsd); nc() { "$own" "$@"; }; PATH="#,
            ),
        };
        command.args(matches!(self.shell, Shell::Busybox).then_some("sh"));
        let arguments = words[3..].iter().map(|word| if word == "cache" { HOST } else { word });
        command.arg("-c").arg(format!("{tools}\n{script}")).args(arguments);
        // Nothing listens there, so the API server is out of reach.
        command
            .env("KUBERNETES_SERVICE_HOST", HOST)
            .env("KUBERNETES_SERVICE_PORT", free_port().to_string());
        command.envs(self.env.clone()).stdout(Stdio::null()).process_group(0);
        Ok(command)
    }

    /// Says whether it passed.
    async fn run_words(&mut self, words: Value) -> Result<bool> {
        let mut child = tokio::process::Command::from(self.command(&words)?).spawn()?;
        self.groups.extend(child.id());
        Ok(child.wait().await?.success())
    }

    async fn run(&mut self, part: &str) -> Result<bool> {
        let words = self.template.pointer(&format!("/spec/containers/0/{part}/exec/command"));
        self.run_words(words.context("there is no such script")?.clone()).await
    }

    async fn start(&mut self) -> Result<()> {
        ensure!(self.run("lifecycle/postStart").await?);
        Ok(())
    }

    async fn setting(&self, name: &str) -> Result<String> {
        self.server.admin().await?.setting(name).await
    }

    async fn await_setting(&self, name: &str, holds: impl Fn(&str) -> bool) -> Result<String> {
        eventually(&format!("the script has set {name}"), async || {
            let value = self.setting(name).await?;
            ensure!(holds(&value), "it is {value}");
            Ok(value)
        })
        .await
    }

    /// As the operator's heartbeat does for a master that has one replica.
    async fn arm(&self) -> Result<Connection> {
        let heartbeat = self.server.admin().await?;
        heartbeat.run("CLIENT SETNAME dragonfly-operator:guard=1").await?;
        Ok(heartbeat)
    }

    fn snapshots(&self) -> Result<Vec<String>> {
        let names = std::fs::read_dir(&self.server.dir)?
            .flatten()
            .flat_map(|file| file.file_name().into_string());
        let mut summaries: Vec<_> = names.filter(|name| name.ends_with("-summary.dfs")).collect();
        summaries.sort();
        Ok(summaries)
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.server.dir.join("log")).unwrap_or_default()
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        for group in &self.groups {
            kill(&format!("-{group}"));
        }
    }
}

fn kill(id: &str) {
    Command::new("sh")
        .args(["-c", r#"kill -s KILL -- "$0""#, id])
        .stderr(Stdio::null())
        .status()
        .ok();
}

fn oldest_process(option: &str, id: &str) -> Result<String> {
    let found = Command::new("pgrep").args(["--oldest", option, id]).output()?;
    ensure!(found.status.success(), "no process matches {option} {id}");
    Ok(String::from_utf8(found.stdout)?.trim().into())
}

macro_rules! under_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn dash() -> anyhow::Result<()> { super::$test(super::Shell::Dash).await }
            #[tokio::test]
            async fn busybox() -> anyhow::Result<()> { super::$test(super::Shell::Busybox).await }
        }
    )*};
}

under_both! {
    a_shut_server_is_alive_but_not_ready,
    a_protected_port_takes_only_the_password,
    a_master_fences_itself_only_once_the_operator_is_silent,
    a_script_that_is_killed_is_started_again,
    a_master_that_stops_shuts_its_door_only_if_it_has_a_replica,
    a_new_process_is_held_and_its_snapshot_dated_and_checked,
    a_users_hook_runs_beside_ours_and_cannot_outlast_the_hold,
    old_snapshots_are_pruned,
    the_backup_hook_saves_unless_the_pod_is_held,
    the_client_ca_on_disk_is_shown,
}

async fn a_shut_server_is_alive_but_not_ready(shell: Shell) -> Result<()> {
    let mut pod = Pod::new(shell, Server::start(&SHUT, &[]).await?, json!({}))?;
    assert!(pod.run("livenessProbe").await? && !pod.run("readinessProbe").await?);
    pod.server.admin().await?.run("CONFIG SET maxclients 100").await?;
    assert!(pod.run("readinessProbe").await?);
    pod.server.kill();
    assert!(!pod.run("livenessProbe").await?);
    Ok(())
}

async fn a_protected_port_takes_only_the_password(shell: Shell) -> Result<()> {
    let server =
        Server::start(&[("DFLY_requirepass", "sesame")], &["--admin_nopass=false"]).await?;
    let mut pod = Pod::new(shell, server, json!({}))?;
    for (password, passes) in [("sesame", true), ("wrong", false)] {
        pod.env = vec![("ADMIN_PORT_NEEDS", "password"), ("DFLY_requirepass", password)];
        assert_eq!(pod.run("livenessProbe").await?, passes);
    }
    Ok(())
}

async fn a_master_fences_itself_only_once_the_operator_is_silent(shell: Shell) -> Result<()> {
    let mut pod = Pod::new(shell, Server::plain().await?, json!({}))?;
    let (heartbeat, client) = (pod.arm().await?, pod.server.client().await?);
    pod.start().await?;
    // Twice the time that a fence takes.
    let until = Instant::now() + Duration::from_secs(8);
    while Instant::now() < until {
        heartbeat.run("DBSIZE").await?;
        client.run("SET a 1").await?;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    pod.await_setting("dbfilename", |name| name == "dump.held-by-operator").await?;
    assert_eq!(pod.setting("maxclients").await?, "0");
    assert!(client.run("SET a 2").await.is_err());
    Ok(())
}

async fn a_script_that_is_killed_is_started_again(shell: Shell) -> Result<()> {
    let mut pod = Pod::new(shell, Server::plain().await?, json!({}))?;
    pod.start().await?;
    let supervisor = oldest_process("--pgroup", &pod.groups[0].to_string())?;
    kill(&eventually("it runs", async || oldest_process("--parent", &supervisor)).await?);
    eventually("the log tells", async || {
        pod.log().contains("self_fence has ended").then_some(()).context("not yet")
    })
    .await?;
    let _heartbeat = pod.arm().await?;
    pod.await_setting("maxclients", |limit| limit == "0").await.map(drop)
}

async fn a_master_that_stops_shuts_its_door_only_if_it_has_a_replica(shell: Shell) -> Result<()> {
    let (master, replica) = Server::pair().await?;
    let spec = json!({"terminationGracePeriodSeconds": 18});
    for (server, is_shut) in [(master, true), (replica, false), (Server::plain().await?, false)] {
        let mut pod = Pod::new(shell, server, spec.clone())?;
        pod.run("lifecycle/preStop").await?;
        assert_eq!(pod.setting("maxclients").await? == "0", is_shut);
    }
    Ok(())
}

async fn a_users_hook_runs_beside_ours_and_cannot_outlast_the_hold(shell: Shell) -> Result<()> {
    let hooks = json!({"postStart": {"exec": {"command": ["false"]}}, "preStop": {"sleep": {"seconds": 3600}}});
    let spec = json!({"snapshot": {}, "terminationGracePeriodSeconds": 3, "lifecycle": hooks});
    let mut pod = Pod::new(shell, Server::start(&SHUT, &[]).await?, spec)?;
    assert!(!pod.run("lifecycle/postStart").await?);
    pod.await_setting("dbfilename", |name| name.contains("held")).await?;
    assert!(!tokio::time::timeout(dragonfly_suite::DEADLINE, pod.run("lifecycle/preStop")).await??);
    Ok(())
}

async fn a_new_process_is_held_and_its_snapshot_dated_and_checked(shell: Shell) -> Result<()> {
    let server = Server::start(&SHUT, &["--proactor_threads=2"]).await?;
    let mut pod = Pod::new(shell, server, json!({"snapshot": {}}))?;
    let admin = pod.server.admin().await?;
    admin.write_keys(0..100).await?;
    admin.run("SAVE").await?;
    let saved: u64 = admin.info("persistence").await?["last_success_save"].parse()?;
    for suffix in ["", "-damaged"] {
        pod.server.kill();
        if !suffix.is_empty() {
            let shards = ["dump-0001.dfs", "dump-0000.dfs"].map(|name| pod.server.dir.join(name));
            std::fs::remove_file(shards.iter().find(|file| file.exists()).context("no shard")?)?;
        }
        pod.server.restart().await?;
        pod.start().await?;
        let name = pod.await_setting("dbfilename", |name| name != "dump").await?;
        let time =
            name.strip_prefix("dump.held-by-operator-").and_then(|rest| rest.strip_suffix(suffix));
        let time: u64 = time.context(name.clone())?.parse()?;
        assert!(time.abs_diff(saved) <= 1, "{name}, saved at {saved}");
    }
    Ok(())
}

async fn old_snapshots_are_pruned(shell: Shell) -> Result<()> {
    let server = Server::start(&[], &["--dbfilename=dump-{timestamp}"]).await?;
    let mut pod = Pod::new(shell, server, json!({"snapshot": {"keep": 2}}))?;
    let all = eventually("there are four", async || {
        pod.server.admin().await?.run("SAVE").await?;
        Some(pod.snapshots()?).filter(|all| all.len() == 4).context("not yet")
    })
    .await?;
    pod.start().await?;
    eventually("the newest two are left", async || {
        let left = pod.snapshots()?;
        ensure!(left == all[2..], "there are {left:?}");
        Ok(())
    })
    .await
}

async fn the_backup_hook_saves_unless_the_pod_is_held(shell: Shell) -> Result<()> {
    let mut pod = Pod::new(shell, Server::plain().await?, json!({"snapshot": {"veleroHook": {}}}))?;
    let hook = &pod.template["metadata"]["annotations"]["pre.hook.backup.velero.io/command"];
    let hook: Value = serde_json::from_str(hook.as_str().context("there is no hook")?)?;
    for (name, snapshots) in [("dump.held-by-operator", 0), ("dump", 1)] {
        pod.server.admin().await?.run(&format!("CONFIG SET dbfilename {name}")).await?;
        assert!(pod.run_words(hook.clone()).await?);
        assert_eq!(pod.snapshots()?.len(), snapshots);
    }
    std::fs::remove_dir_all(&pod.server.dir)?;
    std::fs::write(&pod.server.dir, "not a folder")?;
    let has_passed = pod.run_words(hook).await?;
    std::fs::remove_file(&pod.server.dir)?;
    assert!(!has_passed, "a failed save must fail the backup");
    Ok(())
}

async fn the_client_ca_on_disk_is_shown(shell: Shell) -> Result<()> {
    let spec = json!({"authentication": {"clientCaCertSecret": {"name": "ca", "key": "ca.crt"}}});
    let mut pod = Pod::new(shell, Server::plain().await?, spec)?;
    pod.start().await?;
    // The beginnings of their SHA-256 digests.
    for (text, digest) in [("a", "ca978112"), ("b", "3e23e816")] {
        std::fs::write(pod.server.dir.join("ca.crt"), text)?;
        eventually("a connection is named for it", async || {
            let list: String = pod.server.admin().await?.ask("CLIENT LIST").await?;
            ensure!(list.contains(&format!("name=delivered-ca={digest}")), "{list}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
