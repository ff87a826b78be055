//! Users, as `ACL LIST` shows them and as an ACL file gives them.

use std::collections::{BTreeMap, BTreeSet};

use dragonfly_api::TRIAL_USER;
use sha2::{Digest, Sha256};

use crate::{Error, Session};

/// `ACL LIST` shows no more of a hash.
const SHOWN: usize = 15;

pub fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A password as `ACL LIST` shows it.
pub fn hash(password: &str) -> String {
    sha256(password).chars().take(SHOWN).collect()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub is_on: bool,
    pub takes_any_password: bool,
    pub hashes: BTreeSet<String>,
    /// Everything else: keys, channels and commands.
    pub rules: Vec<String>,
}

pub type Accounts = BTreeMap<String, Account>;

impl Account {
    /// A server that starts with an empty password lists its hash, and asks nobody to log in.
    pub fn needs_no_password(&self) -> bool {
        self.takes_any_password || self.hashes.contains(&hash(""))
    }

    fn add(&mut self, word: &str) {
        match word.split_at_checked(1) {
            Some((">", password)) => self.hashes.extend([hash(password)]),
            Some(("<", password)) => _ = self.hashes.remove(&hash(password)),
            Some(("#", hash)) => {
                self.hashes.extend([hash.to_lowercase().chars().take(SHOWN).collect()])
            }
            _ if word == "nopass" || word == "resetpass" => self.hashes.clear(),
            _ if word.eq_ignore_ascii_case("on") => self.is_on = true,
            _ if word.eq_ignore_ascii_case("off") => self.is_on = false,
            _ => self.rules.push(word.into()),
        }
        self.takes_any_password =
            word == "nopass" || (self.takes_any_password && self.hashes.is_empty());
    }

    /// The server goes on listing command rules that a later `+@all` or `-@all` has overruled.
    fn without_overruled(mut self) -> Self {
        let last_reset = self.rules.iter().rposition(|rule| rule == "+@all" || rule == "-@all");
        let overruled: Vec<_> = self.rules.drain(..last_reset.unwrap_or(0)).collect();
        self.rules.splice(..0, overruled.into_iter().filter(|rule| !rule.starts_with(['+', '-'])));
        self
    }
}

/// Reads an ACL file as the server does, or gives the number of the first line that it would refuse.
pub fn parse_file(text: &str) -> Result<Accounts, usize> {
    let mut accounts = Accounts::new();
    for (line, number) in text.split('\n').zip(1..).filter(|(line, _)| !line.is_empty()) {
        let words: Vec<_> = line.split(' ').filter(|word| !word.is_empty()).collect();
        let [user, name, rest @ ..] = words.as_slice() else { return Err(number) };
        if !user.eq_ignore_ascii_case("user") || rest.len() < 2 {
            return Err(number);
        }
        let account = accounts.entry((*name).into()).or_default();
        ["-@all"].iter().chain(rest).for_each(|word| account.add(word));
    }
    if accounts.is_empty() { Err(1) } else { Ok(accounts) }
}

fn parse_list(lines: &[String]) -> Accounts {
    let read = |line: &String| {
        let (mut words, mut account) =
            (line.split(' ').filter(|word| !word.is_empty()).skip(1), Account::default());
        let name = words.next()?.to_owned();
        words.for_each(|word| account.add(word));
        Some((name, account.without_overruled()))
    };
    lines.iter().filter_map(read).collect()
}

impl Session {
    pub async fn accounts(&self) -> Result<Accounts, Error> {
        Ok(parse_list(&self.ask::<Vec<String>>(&["ACL", "LIST"]).await?))
    }

    /// The rules as the server lists them, or its refusal of them. No real user is touched.
    pub async fn try_rules(&self, rules: &[String]) -> Result<Result<Vec<String>, String>, Error> {
        self.delete_user(TRIAL_USER).await?;
        if let Err(error) = self
            .set_user(TRIAL_USER, ["off"].into_iter().chain(rules.iter().map(String::as_str)))
            .await
        {
            return error.into_refusal().map(Err);
        }
        let listed =
            self.accounts().await?.remove(TRIAL_USER).ok_or(Error::Unreadable("trial user"))?;
        self.delete_user(TRIAL_USER).await?;
        Ok(Ok(listed.rules))
    }

    pub async fn set_user<'a>(
        &self,
        name: &'a str,
        rules: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), Error> {
        self.run(&["ACL", "SETUSER", name].into_iter().chain(rules).collect::<Vec<_>>()).await
    }

    /// Closes the user's connections too.
    pub async fn delete_user(&self, name: &str) -> Result<(), Error> {
        self.run(&["ACL", "DELUSER", name]).await
    }

    /// A file with no default user leaves that user without a password. So `password` follows in
    /// the same packet, and whoever connected in between is sent away.
    pub async fn load_acl_file(&self, password: Option<&str>) -> Result<(), Error> {
        let Some(password) = password else { return self.run(&["ACL", "LOAD"]).await };
        let mut batch = redis::pipe();
        batch.cmd("CLIENT").arg("LIST").cmd("ACL").arg("LOAD");
        batch
            .cmd("ACL")
            .arg(&["SETUSER", "default", &format!(">{password}")])
            .cmd("CLIENT")
            .arg("LIST");
        let (before, (), (), after): (String, (), (), String) = self.ask_all(&batch).await?;
        let known: BTreeSet<_> =
            crate::clients::parse(&before).map(|client| client.field("id")).collect();
        for client in crate::clients::parse(&after)
            .filter(|client| client.is_behind_door() && !known.contains(client.field("id")))
        {
            self.run(&["CLIENT", "KILL", "ID", client.field("id")]).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_and_a_listing_of_one_user_agree() {
        let file = parse_file("USER app on >p1  >p2 ~a +@read\n\nuser any on nopass\n").unwrap();
        let lines =
            ["user app on #3946ca64ff78d93 #f64551fcd6f0782 ~a +set -@all +@read".to_owned()];
        let listed = &parse_list(&lines)["app"];
        assert_eq!((&file["app"].hashes, listed.is_on), (&listed.hashes, true));
        assert_eq!(listed.rules, ["~a", "-@all", "+@read"]);
        assert!(file["any"].takes_any_password && !file["app"].takes_any_password);
    }

    #[test]
    fn a_line_that_the_server_would_refuse_is_named() {
        assert_eq!(parse_file("user a on >p\n# a comment is one too"), Err(2));
        assert_eq!([parse_file("user a on"), parse_file("")], [Err(1), Err(1)]);
    }
}
