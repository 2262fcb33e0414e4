//! As much of HTTP/1.1 as storage clients use, with one request to a connection.

use std::io::{self, BufRead, Write};

use percent_encoding::percent_decode_str;

/// What a request does, in any provider's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Writes a whole object.
    Put,
    /// Azure has no such request.
    Begin,
    Part,
    Complete,
    /// Azure has no such request.
    Abort,
    Get,
    Head,
    List,
    /// Lists unfinished uploads or their parts.
    ListUploads,
    Delete,
}

/// A request without its body.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// Path and query, as sent.
    pub target: String,
    headers: Vec<(String, String)>,
}

impl Request {
    pub(super) fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let head = read_head(stream)?;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let text = |header: &httparse::Header<'_>| {
            (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into_owned())
        };
        Ok(Self {
            method: parsed.method.unwrap_or_default().to_owned(),
            target: parsed.path.unwrap_or_default().to_owned(),
            headers: parsed.headers.iter().map(text).collect(),
        })
    }

    pub(super) fn read_body(&self, stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
        assert!(self.header("transfer-encoding").is_none(), "a chunked request: {self:?}");
        let mut body = vec![0; self.header("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body)?;
        Ok(body)
    }

    /// Asks the server to close the connection after its reply.
    pub(super) fn write(&self, stream: &mut impl Write) -> io::Result<()> {
        let headers = self.headers.iter().filter(|(name, _)| name != "connection");
        let headers: String = headers.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("{} {} HTTP/1.1\r\n{headers}connection: close\r\n\r\n", self.method, self.target);
        stream.write_all(head.as_bytes())
    }

    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }

    /// Decoded.
    pub fn path(&self) -> String {
        decode(self.target.split('?').next().unwrap_or_default())
    }

    /// Decoded.
    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = self.target.split_once('?')?.1.split('&');
        let value = pairs.find_map(|pair| match pair.split_once('=') {
            Some((key, value)) => (key == name).then_some(value),
            None => (pair == name).then_some(""),
        })?;
        Some(decode(&value.replace('+', " ")))
    }

    pub fn step(&self) -> Step {
        let has = |name| self.query(name).is_some();
        match (self.method.as_str(), self.query("comp").as_deref()) {
            ("PUT", Some("block")) => Step::Part,
            ("PUT", Some("blocklist")) => Step::Complete,
            ("PUT", _) if has("uploadId") => Step::Part,
            ("PUT", _) => Step::Put,
            ("POST", _) if has("uploads") => Step::Begin,
            ("POST", _) if has("uploadId") => Step::Complete,
            ("DELETE", _) if has("uploadId") => Step::Abort,
            ("DELETE" | "POST", _) => Step::Delete,
            ("HEAD", _) => Step::Head,
            (_, comp) if comp == Some("list") || has("list-type") => Step::List,
            _ if has("uploads") || has("uploadId") => Step::ListUploads,
            _ => Step::Get,
        }
    }
}

pub(super) struct Response {
    pub(super) status: u16,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) body: Vec<u8>,
}

impl Response {
    pub(super) fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    /// In the form that all three providers use.
    pub(super) fn error(status: u16, code: &str) -> Self {
        Self::new(status, format!("<Error><Code>{code}</Code><Message>Refused in a test.</Message></Error>"))
    }

    pub(super) fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub(super) fn write(&self, request: &Request, stream: &mut impl Write) -> io::Result<()> {
        let Self { status, headers, body } = self;
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("HTTP/1.1 {status} -\r\n{headers}content-length: {}\r\n", body.len());
        stream.write_all(format!("{head}connection: close\r\n\r\n").as_bytes())?;
        if request.method != "HEAD" {
            stream.write_all(body)?;
        }
        stream.flush()
    }
}

/// Up to and with the empty line.
pub(super) fn read_head(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if stream.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
