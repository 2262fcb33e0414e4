//! Serves `/healthz`, `/metrics`, and a page for people at `/`.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use etcdplus_base::{Result, parallel, usage};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Idle clients must not use up the file descriptors that a backup needs.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);

/// What is served. Each answer comes from memory, and asks neither etcd nor a store.
pub trait Pages: Send + Sync + 'static {
    fn metrics(&self) -> String;

    /// `/healthz` fails while there are any, and names them.
    fn problems(&self) -> Vec<String>;

    /// An HTML document. `query` is the part of the URL after `?`.
    fn page(&self, _query: &str) -> Option<String> {
        None
    }
}

/// Serves for as long as the process lives. As in Go, `:9090` means every address.
pub fn serve(address: &str, pages: Arc<dyn Pages>) -> Result<SocketAddr> {
    let runtime = parallel::runtime()?;
    let listen = || {
        let listener = match address.starts_with(':') {
            true => TcpListener::bind(format!("[::]{address}"))
                .or_else(|_| TcpListener::bind(format!("0.0.0.0{address}")))?,
            false => TcpListener::bind(address)?,
        };
        listener.set_nonblocking(true)?;
        let _entered = runtime.enter();
        Ok((listener.local_addr()?, tokio::net::TcpListener::from_std(listener)?))
    };
    let (bound, listener) = listen().map_err(|error: std::io::Error| {
        usage!("cannot listen on {address:?}: {error}")
            .next("give --listen a free address, such as 127.0.0.1:9743")
    })?;
    // A page of a hundred clusters must not hold up the threads that all network I/O shares.
    let service = service_fn(move |request: Request<_>| {
        let (pages, (head, _)) = (pages.clone(), request.into_parts());
        tokio::task::spawn_blocking(move || respond(&head, pages.as_ref()))
    });
    runtime.spawn(async move {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service.clone());
            tokio::spawn(async move {
                drop((tokio::time::timeout(CONNECTION_LIFETIME, connection).await, place))
            });
        }
    });
    Ok(bound)
}

fn respond(request: &Parts, pages: &dyn Pages) -> Response<String> {
    let text = |status: StatusCode, body: String| (status, "text/plain; charset=utf-8", body + "\n");
    let (status, content_type, body) = match request.uri.path() {
        "/metrics" => (StatusCode::OK, OPENMETRICS, pages.metrics()),
        "/healthz" => match pages.problems().as_slice() {
            [] => text(StatusCode::OK, "ok".to_owned()),
            problems => text(StatusCode::SERVICE_UNAVAILABLE, problems.join("\n")),
        },
        "/" if !request.method.is_safe() => {
            text(StatusCode::METHOD_NOT_ALLOWED, "it is read-only".to_owned())
        }
        "/" if let Some(page) = pages.page(request.uri.query().unwrap_or_default()) => {
            (StatusCode::OK, "text/html; charset=utf-8", page)
        }
        _ => text(StatusCode::NOT_FOUND, "try /healthz or /metrics".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'; img-src data:"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
