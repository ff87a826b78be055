//! Just enough of the wire protocol to pass requests and replies along unchanged.

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub type Words = Vec<Vec<u8>>;

async fn line(input: &mut (impl AsyncBufRead + Unpin)) -> Result<String> {
    let mut line = String::new();
    ensure!(input.read_line(&mut line).await? > 0, "the connection ended");
    Ok(line)
}

fn length(line: &str) -> Option<usize> {
    line.get(1..)?.trim_end().parse().ok()
}

/// With its closing CRLF.
async fn body(input: &mut (impl AsyncBufRead + Unpin), length: usize) -> Result<Vec<u8>> {
    let mut body = vec![0; length + 2];
    input.read_exact(&mut body).await?;
    Ok(body)
}

pub async fn read_request(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Words> {
    let first = line(input).await?;
    if !first.starts_with('*') {
        return Ok(first.split_whitespace().map(Vec::from).collect());
    }
    let mut words = Vec::new();
    for _ in 0..length(&first).context("bad array")? {
        let size = length(&line(input).await?).context("bad string")?;
        let mut word = body(input, size).await?;
        word.truncate(size);
        words.push(word);
    }
    Ok(words)
}

/// One whole reply, as it was sent.
pub async fn read_reply(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Vec<u8>> {
    let (mut reply, mut owed) = (Vec::new(), 1);
    while owed > 0 {
        owed -= 1;
        let head = line(input).await?;
        reply.extend(head.as_bytes());
        match (head.chars().next(), length(&head)) {
            (Some('$' | '=' | '!'), Some(size)) => reply.extend(body(input, size).await?),
            (Some('*' | '~' | '>'), Some(count)) => owed += count,
            (Some('%'), Some(count)) => owed += 2 * count,
            _ => {}
        }
    }
    Ok(reply)
}

pub fn bulk(text: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("${}\r\n", text.as_ref().len()).as_bytes(), text.as_ref(), b"\r\n"].concat()
}

pub fn array(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    nested(words.iter().map(bulk))
}

/// An array of replies.
pub fn nested(replies: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let replies: Vec<_> = replies.into_iter().collect();
    [simple(format!("*{}", replies.len())), replies.concat()].concat()
}

pub fn simple(line: impl std::fmt::Display) -> Vec<u8> {
    format!("{line}\r\n").into_bytes()
}
