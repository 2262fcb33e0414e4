//! A real kube-apiserver, with nothing else of Kubernetes around it.

use std::fs;
use std::path::PathBuf;

use rcgen::KeyPair;
use serde_json::json;
use tempfile::TempDir;

use crate::{Access, Command, Pki, Port, Process, tools, wait_until};

const TOKEN: &str = "test-admin-token";

pub struct ApiServer {
    process: Process,
    port: Port,
    pki: Pki,
    directory: TempDir,
}

impl ApiServer {
    /// Starts it on `etcd`, and waits until it is ready.
    /// It cannot log in by password: where auth is enabled, give it a certificate for root.
    #[track_caller]
    pub fn start(etcd: &Access) -> Self {
        Self::start_with(etcd, &[])
    }

    #[track_caller]
    pub fn start_with(etcd: &Access, flags: &[&str]) -> Self {
        let (port, pki, directory) = (Port::reserve(), Pki::generate(), tempfile::tempdir().unwrap());
        let file = |name, content: String| {
            let path = directory.path().join(name);
            fs::write(&path, content).unwrap();
            path
        };
        let (serving, accounts) = (pki.server("kube-apiserver"), KeyPair::generate().unwrap());
        let mut command = Command::new(tools::path("kubernetes", "kube-apiserver"))
            .words("--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none")
            .words("--service-account-issuer=https://127.0.0.1 --service-cluster-ip-range=10.0.0.0/24")
            // No controller makes the service accounts that this plugin asks of every pod.
            .words("--disable-admission-plugins=ServiceAccount")
            .flag("--secure-port", port.to_string())
            .flag("--tls-cert-file", serving.cert)
            .flag("--tls-private-key-file", serving.key)
            .flag("--token-auth-file", file("tokens.csv", format!("{TOKEN},admin,1,system:masters\n")))
            .flag("--service-account-key-file", file("accounts.pub", accounts.public_key_pem()))
            .flag("--service-account-signing-key-file", file("accounts.key", accounts.serialize_pem()))
            .flag("--etcd-servers", etcd.endpoints.join(","))
            .args(flags);
        if let Some(ca) = &etcd.ca {
            command = command.flag("--etcd-cafile", ca);
        }
        if let Some(identity) = &etcd.identity {
            command = command.flag("--etcd-certfile", &identity.cert).flag("--etcd-keyfile", &identity.key);
        }
        let mut server = Self { process: command.spawn(), port, pki, directory };
        server.wait_ready();
        server
    }

    /// Also fails the test if the server has exited.
    #[track_caller]
    pub fn wait_ready(&mut self) {
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            wait_until(&format!("kube-apiserver serves {path}"), || {
                self.process.assert_running();
                let outcome = self.kubectl().words("get --raw").arg(path).run();
                if outcome.status.success() { Ok(()) } else { Err(outcome) }
            });
        }
    }

    /// kubectl as an administrator: `server.kubectl().words("create namespace shop").run().ok()`.
    pub fn kubectl(&self) -> Command {
        Command::new(tools::path("kubernetes", "kubectl"))
            .flag("--server", format!("https://{}", self.port.address()))
            .flag("--certificate-authority", self.pki.ca())
            .flag("--token", TOKEN)
    }

    /// A file for `KUBECONFIG`, which makes a plain `kubectl` that administrator.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig_with("admin", TOKEN)
    }

    pub fn kubeconfig_with(&self, user: &str, token: &str) -> PathBuf {
        let cluster = json!({ "server": format!("https://{}", self.port.address()), "certificate-authority": self.pki.ca() });
        let config = json!({
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": { "token": token } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
            "current-context": "test",
        });
        let path = self.directory.path().join(format!("{user}.kubeconfig"));
        if !path.exists() {
            fs::write(&path, config.to_string()).unwrap();
        }
        path
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }
}
