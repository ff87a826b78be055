//! Turns an error into words for a status, with no secret in them.

use dragonfly_api::job::Failure;

use crate::bucket::Variables;

/// A termination message has 4,096 bytes.
const LONGEST: usize = 700;
/// A shorter value would match ordinary words.
const SHORTEST_SECRET: usize = 6;

pub fn explain(error: &anyhow::Error, variables: &Variables) -> Failure {
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return Failure::new(&failure.reason, redact(&failure.message, variables));
    }
    // Each of the store's errors repeats its source, but for the last, such as a bad certificate.
    let (outer, root) = (error.to_string(), error.root_cause().to_string());
    let text = if outer.contains(&root) { outer } else { format!("{outer}: {root}") };
    let (reason, cure) = match error.downcast_ref::<object_store::Error>() {
        None if error.is::<std::io::Error>() => (
            "VolumeError",
            "The pod's volume needs room for one more snapshot, and must be writable for the server's user",
        ),
        _ if ["status code: 401", "status code: 403"].iter().any(|code| text.contains(code)) => (
            "AccessDenied",
            "Check the credentials, the region, and that they may list, read, write and delete there",
        ),
        _ if text.contains("certificate") => ("BucketError", "For a private CA, set caSecret"),
        _ => ("BucketError", "Check the storage's url and endpoint, and that the bucket has room"),
    };
    Failure::new(reason, format!("{}. {cure}.", redact(&text, variables)))
}

fn redact(text: &str, variables: &Variables) -> String {
    // After its message, a store may repeat the signed request, with a session's token.
    let mut text = text.split("</Message>").next().unwrap_or_default().to_owned();
    let secrets = variables.iter().filter(|(name, value)| {
        ["KEY", "SECRET", "TOKEN"].iter().any(|word| name.contains(word))
            && value.trim().len() >= SHORTEST_SECRET
    });
    for (_, value) in secrets {
        text = text.replace(value.trim(), "[redacted]");
    }
    // A URL's query may hold a signature.
    let words = text.split_whitespace().map(|word| match word.contains("://") {
        true => word.split('?').next().unwrap_or_default(),
        false => word,
    });
    words.collect::<Vec<_>>().join(" ").chars().take(LONGEST).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_signature_or_echoed_request_is_told() {
        let variables = [("AWS_ACCESS_KEY_ID".into(), "AKIAEXAMPLE\n".into())].into();
        let error = anyhow::anyhow!(
            "PUT https://store/b?sig=hidden status code: 403 <Message>AKIAEXAMPLE is unknown</Message><Request>hidden"
        );
        let Failure { reason, message } = explain(&error, &variables);
        assert_eq!(reason, "AccessDenied");
        assert!(message.contains("https://store/b status") && message.contains("is unknown"));
        assert!(!message.contains("hidden") && !message.contains("AKIA"), "{message}");
    }
}
