//! One bucket of Google Cloud Storage's XML API, in memory. No emulator serves that API's uploads.
//!
//! It shows that the product's requests fit together, not that Google accepts them.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use super::listener::Listener;
use super::message::{Request, Response, Step};
use super::{PART_SIZE, Server, TestStore};

const BUCKET: &str = "bucket";
const PAGE: usize = 1000;

pub struct GcsFake {
    listener: Listener,
    bucket: Arc<Mutex<Bucket>>,
}

impl GcsFake {
    pub const TOKEN: &str = "google-token-of-the-tests";

    pub(super) fn start() -> Self {
        let bucket = Arc::<Mutex<Bucket>>::default();
        let served = bucket.clone();
        let listener = Listener::start(move |stream| {
            let mut stream = BufReader::new(stream);
            let request = Request::read(&mut stream)?;
            let body = request.read_body(&mut stream)?;
            let response = served.lock().unwrap().answer(&request, body).unwrap_or_else(|refusal| refusal);
            response.write(&request, stream.get_mut())
        });
        Self { listener, bucket }
    }

    pub(super) fn store(self) -> TestStore {
        TestStore::new(
            Server::Gcs(Arc::new(self)),
            BUCKET.to_owned(),
            &[("GOOGLE_BEARER_TOKEN", Self::TOKEN)],
        )
    }

    pub(super) fn tag(&self, name: &str, tag: &str, value: &str) {
        let header = format!("x-goog-meta-{tag}").leak();
        self.bucket.lock().unwrap().metadata.insert(name.to_owned(), (header, value.to_owned()));
    }

    pub(super) fn unfinished_uploads(&self) -> Vec<String> {
        self.bucket.lock().unwrap().uploads.values().map(|upload| upload.name.clone()).collect()
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.listener.address()
    }
}

#[derive(Default)]
struct Bucket {
    objects: BTreeMap<String, Blob>,
    uploads: BTreeMap<String, Upload>,
    /// For an object, a header and its value.
    metadata: BTreeMap<String, (&'static str, String)>,
    generation: u64,
}

struct Blob {
    etag: String,
    content: Vec<u8>,
}

struct Upload {
    name: String,
    parts: BTreeMap<String, Blob>,
}

type Answer = Result<Response, Response>;

impl Bucket {
    fn answer(&mut self, request: &Request, content: Vec<u8>) -> Answer {
        if request.header("authorization") != Some(&format!("Bearer {}", GcsFake::TOKEN)) {
            return Err(Response::error(401, "AuthenticationRequired"));
        }
        let path = request.path();
        let (bucket, name) = path[1..].split_once('/').unwrap_or((&path[1..], ""));
        if bucket != BUCKET {
            return Err(Response::error(404, "NoSuchBucket"));
        }
        self.generation += 1;
        let etag = format!("\"{}\"", self.generation);
        let written = Response::new(200, "").header("etag", &etag);
        let id = request.query("uploadId").unwrap_or_default();
        let no_key = || Response::error(404, "NoSuchKey");
        let no_upload = || Response::error(404, "NoSuchUpload");
        match request.step() {
            Step::Put => {
                if request.header("x-goog-if-generation-match") == Some("0")
                    && self.objects.contains_key(name)
                {
                    return Err(Response::error(412, "PreconditionFailed"));
                }
                self.objects.insert(name.to_owned(), Blob { etag, content });
                Ok(written)
            }
            Step::Begin => {
                let id = self.generation.to_string();
                self.uploads.insert(id.clone(), Upload { name: name.to_owned(), parts: BTreeMap::new() });
                Ok(Response::new(200, element("InitiateMultipartUploadResult", &element("UploadId", &id))))
            }
            Step::Part => {
                let parts = &mut self.uploads.get_mut(&id).ok_or_else(no_upload)?.parts;
                parts.insert(request.query("partNumber").unwrap_or_default(), Blob { etag, content });
                Ok(written)
            }
            Step::Complete => {
                let upload = self.uploads.get(&id).ok_or_else(no_upload)?;
                let content = upload.join(&String::from_utf8_lossy(&content))?;
                let reply = element("CompleteMultipartUploadResult", &element("ETag", &etag));
                self.uploads.remove(&id);
                self.objects.insert(name.to_owned(), Blob { etag, content });
                Ok(Response::new(200, reply))
            }
            Step::Abort => self.uploads.remove(&id).map(|_| Response::new(204, "")).ok_or_else(no_upload),
            Step::Delete => self.objects.remove(name).map(|_| Response::new(204, "")).ok_or_else(no_key),
            Step::Get | Step::Head => {
                let mut response = self.objects.get(name).ok_or_else(no_key)?.get(request.header("range"))?;
                response.headers.extend(self.metadata.get(name).cloned());
                Ok(response)
            }
            Step::List => Ok(self.list(request)),
            Step::ListUploads => Err(Response::error(501, "NotImplemented")),
        }
    }

    fn list(&self, request: &Request) -> Response {
        let [prefix, after] =
            ["prefix", "continuation-token"].map(|name| request.query(name).unwrap_or_default());
        let mut rest = self.objects.iter().filter(|(name, _)| name.starts_with(&prefix) && **name > after);
        let page: Vec<(&String, &Blob)> = rest.by_ref().take(PAGE).collect();
        let text = |name: &str| name.replace('&', "&amp;").replace('<', "&lt;");
        let truncated = rest.next().is_some();
        let mut xml = element("IsTruncated", &truncated.to_string());
        if truncated {
            xml += &element("NextContinuationToken", &text(page[PAGE - 1].0));
        }
        for (name, blob) in page {
            let fields = element("Key", &text(name))
                + &element("Size", &blob.content.len().to_string())
                + &element("LastModified", "2026-01-01T00:00:00.000Z");
            xml += &element("Contents", &fields);
        }
        Response::new(200, element("ListBucketResult", &xml))
    }
}

impl Upload {
    fn join(&self, list: &str) -> Result<Vec<u8>, Response> {
        let mut content = Vec::new();
        let mut too_small = false;
        for entry in list.split("<Part>").skip(1) {
            let field = |name: &str| Some(entry.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
            let part = field("PartNumber").and_then(|number| self.parts.get(number));
            match part.filter(|part| field("ETag") == Some(&part.etag)) {
                None => return Err(Response::error(400, "InvalidPart")),
                Some(_) if too_small => return Err(Response::error(400, "EntityTooSmall")),
                Some(part) => {
                    too_small = part.content.len() < PART_SIZE;
                    content.extend_from_slice(&part.content);
                }
            }
        }
        Ok(content)
    }
}

impl Blob {
    fn get(&self, range: Option<&str>) -> Answer {
        let size = self.content.len();
        let response = match range.and_then(|range| range.strip_prefix("bytes=")?.split_once('-')) {
            None => Response::new(200, &self.content[..]),
            Some((first, last)) => {
                let first = first.parse().ok().filter(|&first| first < size);
                let first = first.ok_or_else(|| Response::error(416, "InvalidRange"))?;
                let last = last.parse().unwrap_or(usize::MAX).min(size - 1);
                Response::new(206, &self.content[first..=last])
                    .header("content-range", format!("bytes {first}-{last}/{size}"))
            }
        };
        Ok(response.header("etag", &self.etag).header("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT"))
    }
}

fn element(name: &str, content: &str) -> String {
    format!("<{name}>{content}</{name}>")
}
