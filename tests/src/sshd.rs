//! A real sshd on loopback, with its own configuration and keys.

use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::TempDir;

use crate::{Command, Port, Process, install_script, tools};

/// Runs commands as the user of the tests, with their `PATH` and an empty `HOME`.
pub struct Sshd {
    _process: Process,
    port: Port,
    directory: TempDir,
}

impl Sshd {
    #[track_caller]
    pub fn start() -> Self {
        Self::with_login_script("")
    }

    /// Each session runs `script` in the shell that then runs its command.
    #[track_caller]
    pub fn with_login_script(script: &str) -> Self {
        let (port, directory) = (Port::reserve(), tempfile::tempdir().unwrap());
        let (root, dir) = (directory.path(), directory.path().display());
        for key in ["host-key", "user-key"] {
            Command::new(program("ssh-keygen"))
                .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(root.join(key))
                .run()
                .ok();
        }
        fs::create_dir(root.join("home")).unwrap();
        fs::write(root.join("profile"), script).unwrap();
        let host_key = fs::read_to_string(root.join("host-key.pub")).unwrap();
        fs::write(root.join("known_hosts"), format!("[127.0.0.1]:{port} {host_key}")).unwrap();

        let (sshd, user) = as_ordinary_user(Command::new(program("sshd")), root);
        let path = env::var("PATH").unwrap_or_default();
        let server = [
            format!("ListenAddress {}", port.address()),
            format!("HostKey {dir}/host-key"),
            format!("AuthorizedKeysFile {dir}/user-key.pub"),
            format!("SetEnv HOME={dir}/home \"PATH={path}\" AWS_EC2_METADATA_DISABLED=true"),
            format!("ForceCommand . {dir}/profile; eval \"$SSH_ORIGINAL_COMMAND\""),
            "AuthenticationMethods publickey\nPidFile none\nStrictModes no\nPermitUserRC no".to_owned(),
            // Killed clients and many at once are ordinary here.
            "PerSourcePenalties no\nMaxStartups 100\n".to_owned(),
        ];
        fs::write(root.join("sshd_config"), server.join("\n")).unwrap();
        let client = [
            format!("HostName 127.0.0.1\nPort {port}\nUser {user}"),
            format!("IdentityFile {dir}/user-key\nIdentitiesOnly yes\nIdentityAgent none"),
            format!("UserKnownHostsFile {dir}/known_hosts\nStrictHostKeyChecking yes\nBatchMode yes\n"),
        ];
        fs::write(root.join("ssh_config"), client.join("\n")).unwrap();

        let mut process = sshd.words("-D -e -f").arg(root.join("sshd_config")).spawn();
        process.wait_for_line("Server listening on");
        let wrapper =
            format!("#!/bin/sh\nexec '{}' -F '{dir}/ssh_config' \"$@\"\n", program("ssh").display());
        install_script(&root.join("bin/ssh"), &wrapper);
        Self { _process: process, port, directory }
    }

    /// With its port, so that an ssh that misses [`Sshd::config`] still reaches no other server.
    pub fn destination(&self) -> String {
        format!("ssh://{}", self.port.address())
    }

    /// For `ssh -F`. It leads every host name to this server.
    pub fn config(&self) -> PathBuf {
        self.directory.path().join("ssh_config")
    }

    /// A `PATH` for the product, whose `ssh` uses [`Sshd::config`] as if it were the user's own.
    pub fn path(&self) -> String {
        format!("{}/bin:{}", self.directory.path().display(), env::var("PATH").unwrap_or_default())
    }

    /// `ssh` to this server; add the remote command.
    pub fn ssh(&self) -> Command {
        Command::new(program("ssh")).arg("-F").arg(self.config()).arg(self.destination())
    }
}

fn program(name: &str) -> PathBuf {
    tools::path("openssh", name)
}

/// As root, sshd wants a system account and directory, so it is made to see an ordinary user.
/// The commands that it runs get a new environment, and see the truth. Also returns the name to log in with.
fn as_ordinary_user(sshd: Command, root: &Path) -> (Command, String) {
    if !rustix::process::geteuid().is_root() {
        return (sshd, Command::new("id").arg("-un").run().ok().stdout.trim().to_owned());
    }
    fs::write(root.join("passwd"), format!("tester:x:1000:1000::{}/home:/bin/sh\n", root.display())).unwrap();
    fs::write(root.join("group"), "tester:x:1000:\n").unwrap();
    let libraries = ["libuid_wrapper.so", "libnss_wrapper.so"].map(|name| tools::path("cwrap", name));
    let ids = ["RUID", "EUID", "SUID", "RGID", "EGID", "SGID"]
        .map(|id| (format!("UID_WRAPPER_INITIAL_{id}"), "1000"));
    let sshd = sshd
        .env("LD_PRELOAD", env::join_paths(libraries).unwrap())
        .env("UID_WRAPPER", "1")
        .envs(ids)
        .env("NSS_WRAPPER_PASSWD", root.join("passwd"))
        .env("NSS_WRAPPER_GROUP", root.join("group"));
    (sshd, "tester".to_owned())
}
