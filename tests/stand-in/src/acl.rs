//! Users are Valkey's own. The stand-in has one for itself and for the admin port, which it hides.

use anyhow::Result;

use crate::Server;
use crate::resp::{array, simple};

pub const OWN_USER: &str = "stand-in";

async fn set_user(server: &Server, words: &[&str]) -> Result<Vec<u8>> {
    server.valkey.ask(&[&["ACL", "SETUSER"], words].concat()).await
}

/// As Dragonfly does at its start: a file that loads wins over the password.
pub async fn start(server: &Server) -> Result<()> {
    if load(server).await? != b"+OK\r\n"
        && let Some(password) = server.flags.get("requirepass")
    {
        add_password(server, password).await?;
    }
    Ok(())
}

/// The former password goes on working.
pub async fn add_password(server: &Server, password: &str) -> Result<Vec<u8>> {
    set_user(
        server,
        &["default", &if password.is_empty() { "nopass".into() } else { format!(">{password}") }],
    )
    .await
}

pub async fn list(server: &Server) -> Result<Vec<String>> {
    let reply = String::from_utf8(server.valkey.ask(&["ACL", "LIST"]).await?)?;
    let is_shown =
        |line: &&str| line.starts_with("user ") && !line.starts_with(&format!("user {OWN_USER} "));
    Ok(reply.lines().filter(is_shown).map(|line| line.replace(" sanitize-payload", "")).collect())
}

pub async fn listing(server: &Server) -> Result<Vec<u8>> {
    Ok(array(&list(server).await?))
}

pub async fn load(server: &Server) -> Result<Vec<u8>> {
    let refusal = simple("-ERR Error loading the ACL file");
    let Some(Ok(text)) = server.flags.get("aclfile").map(std::fs::read_to_string) else {
        return Ok(refusal);
    };
    let mut users = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty()) {
        let words: Vec<_> = line.split_whitespace().collect();
        let ["user" | "USER", name, rules @ ..] = words.as_slice() else { return Ok(refusal) };
        let is_sound =
            set_user(server, &[&["stand-in-trial"], rules].concat()).await? == b"+OK\r\n";
        users.push([&[*name, "reset"], rules].concat());
        server.valkey.ask(&["ACL", "DELUSER", "stand-in-trial"]).await?;
        if !is_sound {
            return Ok(refusal);
        }
    }
    for line in list(server).await? {
        server.valkey.ask(&["ACL", "DELUSER", line.split(' ').nth(1).unwrap_or_default()]).await?;
    }
    set_user(server, &["default", "on", "nopass", "allkeys", "allchannels", "+@all"]).await?;
    for words in users {
        set_user(server, &words).await?;
    }
    Ok(simple("+OK"))
}
