//! The kubelet's server, to which the API server passes exec, port-forward and logs.

use std::io::Result;
use std::process::Stdio;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::server::TlsStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use super::node::{Sandboxes, lock};
use crate::Port;
use crate::client::RUNTIME;

/// Each message starts with the number of its channel.
type Socket = WebSocketStream<TlsStream<TcpStream>>;

pub(super) fn serve(port: &Port, sandboxes: Sandboxes) -> JoinHandle<()> {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key);
    let (tls, listener) = (
        tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap())),
        RUNTIME.block_on(TcpListener::bind(port.address())).unwrap(),
    );
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (tls, sandboxes) = (tls.clone(), sandboxes.clone());
            tokio::spawn(async move {
                stream.set_nodelay(true)?;
                answer(tls.accept(stream).await?, sandboxes).await
            });
        }
    })
}

async fn answer(mut stream: TlsStream<TcpStream>, sandboxes: Sandboxes) -> Result<()> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).unwrap();
    let url = url::Url::parse(&format!("https://node{}", request.path.unwrap())).unwrap();
    let query = |name: &str| {
        Vec::from_iter(url.query_pairs().filter(|(key, _)| key == name).map(|(_, value)| value.into_owned()))
    };
    let path = Vec::from_iter(url.path_segments().unwrap());
    let found = {
        let sandboxes = lock(&sandboxes);
        let is_it =
            |metadata: &serde_json::Value| metadata["namespace"] == path[1] && metadata["name"] == path[2];
        let sandbox = sandboxes.values().find(|sandbox| is_it(&sandbox.pod["metadata"]));
        sandbox.map(|it| (it.log(path.get(3).unwrap_or(&"")), it.address(), it.exec(&query("command"))))
    };
    let key = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("sec-websocket-key"));
    match (path[0], found, key.map(|key| derive_accept_key(key.value))) {
        ("containerLogs", Some((log, ..)), _) => {
            reply(stream, "200 OK", &std::fs::read(log).unwrap_or_default()).await
        }
        ("portForward", Some((_, Some(address), _)), Some(key)) => {
            forward(upgrade(stream, &key).await?, &address, query("port")[0].parse().unwrap()).await
        }
        ("exec", Some((.., Some(command))), Some(key)) => exec(upgrade(stream, &key).await?, command).await,
        _ => reply(stream, "404 Not Found", b"the pod does not run").await,
    }
}

async fn reply(mut stream: TlsStream<TcpStream>, status: &str, body: &[u8]) -> Result<()> {
    let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).await?;
    stream.shutdown().await
}

async fn upgrade(mut stream: TlsStream<TcpStream>, key: &str) -> Result<Socket> {
    let head = format!(
        "HTTP/1.1 101 Switching Protocols\r\nconnection: Upgrade\r\nupgrade: websocket\r\nsec-websocket-accept: {key}\r\n\
         sec-websocket-protocol: v4.channel.k8s.io\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).await?;
    Ok(Socket::from_raw_socket(stream, Role::Server, None).await)
}

fn message(channel: u8, bytes: &[u8]) -> Message {
    Message::binary([&[channel], bytes].concat())
}

/// Channel 0 is the data and 1 the errors. Each starts with the port.
async fn forward(mut socket: Socket, address: &str, port: u16) -> Result<()> {
    for channel in [0, 1] {
        let _ = socket.send(message(channel, &port.to_le_bytes())).await;
    }
    match TcpStream::connect((address, port)).await {
        Ok(stream) => {
            stream.set_nodelay(true)?;
            let (output, input) = stream.into_split();
            relay(socket, input, output, 0).await;
        }
        Err(error) => drop(socket.send(message(1, error.to_string().as_bytes())).await),
    }
    Ok(())
}

/// Channel 0 is the input and 1 the output.
async fn exec(socket: Socket, mut command: std::process::Command) -> Result<()> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let input = pipe::Sender::from_owned_fd(child.stdin.take().unwrap().into())?;
    let output = pipe::Receiver::from_owned_fd(child.stdout.take().unwrap().into())?;
    std::thread::spawn(move || child.wait());
    relay(socket, input, output, 1).await;
    Ok(())
}

/// The end of either direction is passed on.
async fn relay(
    socket: Socket,
    mut input: impl AsyncWrite + Unpin,
    mut output: impl AsyncRead + Unpin,
    channel: u8,
) {
    let (mut sender, mut receiver) = socket.split();
    let inward = async move {
        while let Some(Ok(message)) = receiver.next().await {
            if let Message::Binary(bytes) = message
                && input.write_all(&bytes[1..]).await.is_err()
            {
                break;
            }
        }
    };
    let outward = async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(read @ 1..) = output.read(&mut buffer).await
            && sender.send(message(channel, &buffer[..read])).await.is_ok()
        {}
        let _ = sender.close().await;
    };
    tokio::join!(inward, outward);
}
