//! Takes secrets out of a report. What is not known to be harmless counts as one.

use std::collections::BTreeSet;

use serde_json::Value;

const HIDDEN: &str = "[redacted]";
/// The flags whose values stay, as arguments, variables or settings.
const HARMLESS: &str = "admin_bind admin_port aclfile bind break_replication_on_master_restart
    cache_mode cluster_mode dbfilename default_lua_flags dir maxclients maxmemory memcached_port port
    primary_port_http_enabled proactor_threads replication_timeout restricted_commands snapshot_cron
    tiered_prefix tls_ca_cert_file tls_cert_file tls_key_file ADMIN_PORT_NEEDS HEALTHCHECK_PORT";
/// Shorter values are looked for in the logs only if their name says that they are secret.
const SHORTEST: usize = 8;

/// Every value that was taken out, which must not come back in a log or a message.
#[derive(Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    pub fn add(&mut self, value: &str) {
        self.0
            .extend(value.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from));
    }

    fn hide(&mut self, name: &str, value: &str) -> String {
        let name = name.trim_start_matches('-').trim_start_matches("DFLY_");
        if HARMLESS.split_whitespace().any(|known| known == name) && !value.contains('@') {
            return value.into();
        }
        let is_telling = ["pass", "auth", "secret", "token", "key"]
            .iter()
            .any(|it| name.to_lowercase().contains(it));
        if is_telling || value.len() >= SHORTEST {
            self.add(value);
        }
        HIDDEN.into()
    }

    fn hide_in(&mut self, name: &str, value: &mut Value) {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        *value = self.hide(name, &text).into();
    }

    fn hide_words(&mut self, words: &mut [Value]) {
        let mut last = String::new();
        for word in words {
            let text = word.as_str().unwrap_or_default().to_owned();
            let is_password = last.contains("pass") && !last.contains("nopass");
            let is_flag = text.starts_with("--") && !is_password;
            *word = match text.split_once('=').filter(|_| is_flag) {
                Some((name, value)) => format!("{name}={}", self.hide(name, value)),
                None if is_flag => text.clone(),
                // A whole script is hidden, but its lines are not looked for elsewhere.
                None if text.contains(char::is_whitespace) && !is_password => HIDDEN.into(),
                None if !last.starts_with("--") => HIDDEN.into(),
                None => self.hide(&last, &text),
            }
            .into();
            last = if text.contains('=') || !is_flag { String::new() } else { text };
        }
    }

    /// Hides the parts of an object that can hold a user's own text.
    pub fn take_from(&mut self, object: &mut Value) {
        let fields = match object {
            Value::Array(items) => return items.iter_mut().for_each(|item| self.take_from(item)),
            Value::Object(fields) => fields,
            _ => return,
        };
        fields.remove("managedFields");
        for (name, field) in fields {
            match (name.as_str(), field) {
                ("args" | "command", Value::Array(words)) => self.hide_words(words),
                ("env" | "httpHeaders", Value::Array(variables)) => {
                    for variable in variables {
                        let name = variable["name"].as_str().unwrap_or_default().to_owned();
                        variable
                            .get_mut("value")
                            .into_iter()
                            .for_each(|it| self.hide_in(&name, it));
                    }
                }
                ("config" | "options" | "volumeAttributes", Value::Object(all)) => {
                    all.iter_mut().for_each(|(name, value)| self.hide_in(name, value));
                }
                ("annotations", Value::Object(all)) => {
                    let others = all.iter_mut().filter(|(key, _)| !key.contains("dragonflydb.io/"));
                    others.for_each(|(_, value)| *value = HIDDEN.into());
                }
                ("rules", Value::Array(rules)) => {
                    let is_plain = |rule: &str| {
                        rule.starts_with(['+', '-', '~', '%', '&']) && !rule.contains(' ')
                    };
                    let others =
                        rules.iter_mut().filter(|rule| !rule.as_str().is_some_and(is_plain));
                    others.for_each(|rule| *rule = HIDDEN.into());
                }
                ("dir", dir) => self.hide_in("dir", dir),
                (_, field) => self.take_from(field),
            }
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        let mut all = Vec::from_iter(&self.0);
        // A longer one may hold a shorter.
        all.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        all.into_iter().fold(text.into(), |text, secret| text.replace(secret, HIDDEN))
    }

    pub fn scrub_object(&self, object: &mut Value) {
        match object {
            Value::String(text) => *text = self.scrub(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_object(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.scrub_object(field)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_in_any_place_goes_and_what_helps_stays() {
        let mut object = json!({
            "metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "s1!"}},
            "spec": {
                "args": ["--admin_nopass", "--maxmemory=1gb", "--requirepass=s2!", "--requirepass", "--s3!", "--proactor_threads", "2"],
                "env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": "s4!\"x"}],
                "config": {"masterauth": "s5!"},
                "snapshot": {"dir": "s3://id:s6!@bucket"},
                "initContainers": [{"command": ["sh", "-c", "login s7!"]}],
                "rules": ["+get", ">s8!"],
            },
            "status": {"message": "bad flag s2!, s4!\"x"},
        });
        let mut secrets = Secrets::default();
        secrets.take_from(&mut object);
        secrets.scrub_object(&mut object);
        let text = object.to_string();
        assert!(!text.contains('!'), "{text}");
        assert!(
            ["--maxmemory=1gb", r#""--proactor_threads","2""#, "+get"]
                .iter()
                .all(|it| text.contains(it)),
            "{text}"
        );
    }
}
