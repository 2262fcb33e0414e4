//! Azurite, Microsoft's emulator of Azure Blob Storage.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::ChildStdin;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::Sha256;

use super::{Server, TestStore, new_bucket_name};
use crate::{Command, Port, tools, wait_until};

pub struct Azurite {
    _janitor: ChildStdin,
    port: Port,
}

impl Azurite {
    pub const ACCOUNT: &str = "testaccount";
    pub const KEY: &str = "YXp1cmUta2V5LW9mLXRoZS10ZXN0cw==";

    pub fn shared() -> Arc<Self> {
        static RUNNING: LazyLock<Arc<Azurite>> = LazyLock::new(|| Arc::new(Azurite::start()));
        RUNNING.clone()
    }

    fn start() -> Self {
        let port = Port::reserve();
        let mut process = Command::new(tools::path("azurite", "node"))
            .arg(tools::path("azurite", "azurite-blob"))
            .words(&format!("--blobHost 127.0.0.1 --blobPort {port} --disableTelemetry"))
            .words("--inMemoryPersistence --skipApiVersionCheck --silent")
            .env("AZURITE_ACCOUNTS", format!("{}:{}", Self::ACCOUNT, Self::KEY))
            .spawn();
        wait_until("Azurite listens", || {
            process.assert_running();
            process.stdout().contains("successfully listens")
        });
        Self { _janitor: process.keep_until_exit(&[]), port }
    }

    /// An empty store in a new container.
    pub fn store(self: Arc<Self>) -> TestStore {
        let container = new_bucket_name();
        self.put(&format!("{container}?restype=container"), "");
        let credentials = [("AZURE_STORAGE_ACCOUNT", Self::ACCOUNT), ("AZURE_STORAGE_KEY", Self::KEY)];
        TestStore::new(Server::Azure(self), container, &credentials)
    }

    pub(super) fn tag(&self, container: &str, name: &str, tag: &str, value: &str) {
        let tags = format!("<Tags><TagSet><Tag><Key>{tag}</Key><Value>{value}</Value></Tag></TagSet></Tags>");
        self.put(&format!("{container}/{name}?comp=tags"), &tags);
    }

    fn put(&self, target: &str, xml: &str) {
        let target = format!("/{}/{target}&{}", Self::ACCOUNT, Self::sas_token("rwct"));
        let headers =
            format!("Host: 127.0.0.1\r\nContent-Type: application/xml\r\nContent-Length: {}", xml.len());
        let mut stream = TcpStream::connect(self.address()).unwrap();
        write!(stream, "PUT {target} HTTP/1.0\r\n{headers}\r\n\r\n{xml}").unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 20"), "cannot put {target}: {reply}");
    }

    /// A shared access signature for the whole account, with permissions out of `rwdlct`.
    pub fn sas_token(permissions: &str) -> String {
        let (version, expiry) = ("2019-12-12", "2999-01-01");
        let signed = format!("{}\n{permissions}\nb\nsco\n\n{expiry}\n\n\n{version}\n", Self::ACCOUNT);
        let mac = Hmac::<Sha256>::new_from_slice(&BASE64_STANDARD.decode(Self::KEY).unwrap()).unwrap();
        let signature = BASE64_STANDARD.encode(mac.chain_update(signed).finalize().into_bytes());
        let signature = utf8_percent_encode(&signature, NON_ALPHANUMERIC);
        format!("sv={version}&ss=b&srt=sco&sp={permissions}&se={expiry}&sig={signature}")
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.port.address()
    }
}
