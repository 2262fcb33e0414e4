//! The systemd unit.

use std::net::TcpListener;
use std::path::{Path, PathBuf};

use etcdplus_base::{IoContext, Result, files, shell};
use etcdplus_hosts::cluster_file::Document;

use super::folder::Folder;

const LISTEN: &str = "127.0.0.1:9743";

/// Returns the file, and the command that starts it. One that exists may have been edited, and stays.
pub(super) fn write(folder: &Folder, notes: &mut Vec<String>) -> Result<(PathBuf, String)> {
    let (path, document) = (folder.unit(), folder.document()?);
    folder.keep_or_write(&path, || {
        let program = std::env::current_exe().cannot("find", "this program")?;
        let has_own = document.backup.contains_key("listen");
        let listen = (!has_own && TcpListener::bind(LISTEN).is_ok()).then(|| format!(" --listen={LISTEN}"));
        if listen.is_none() && !has_own {
            notes
                .push(format!("{LISTEN} is taken, so the job serves no metrics until [backup] has `listen`"));
        }
        let file = quoted(&folder.cluster_file()).replace('$', "$$");
        let command =
            format!("{} backup run --cluster {file}{}", quoted(&program), listen.unwrap_or_default());
        let dirs = written_to(folder, &document);
        dirs.iter().try_for_each(|dir| files::create_dirs(dir))?;
        Ok(text(folder, &command, &dirs))
    })?;
    let sudo = if rustix::process::geteuid().is_root() { "" } else { "sudo " };
    let start = format!("{sudo}systemctl enable --now {}", shell::quote(path.display()));
    Ok((path, start))
}

/// The unit makes /etc, /usr and the homes read-only.
fn written_to(folder: &Folder, document: &Document) -> Vec<PathBuf> {
    let setting = |key: &str| document.backup.get(key)?.get_ref().as_str();
    let dirs = [document.store.as_deref(), setting("copy-to"), setting("temp-dir")].into_iter().flatten();
    let dirs = dirs.map(|dir| dir.trim_start_matches("file://")).filter(|dir| !dir.contains("://"));
    let metrics = setting("metrics-file").map(|file| files::parent_of(&folder.resolve(file)).to_owned());
    dirs.map(|dir| folder.resolve(dir)).chain(metrics).collect()
}

fn text(folder: &Folder, command: &str, written_to: &[PathBuf]) -> String {
    let (name, variables) = (&folder.name, folder.store_env().display().to_string().replace('%', "%%"));
    let writable =
        String::from_iter(written_to.iter().map(|dir| format!("ReadWritePaths={}\n", quoted(dir))));
    format!(
        "[Unit]
Description=Back up the etcd cluster {name}
Wants=network-online.target
After=network-online.target etcd.service

[Service]
# Without User= there is no $HOME, where the AWS and Google libraries look for profiles.
User=root
EnvironmentFile=-{variables}
ExecStart={command}
Restart=always
RestartSec=10s
Nice=10
IOSchedulingPriority=7
NoNewPrivileges=yes
PrivateDevices=yes
ProtectSystem=full
ProtectHome=read-only
{writable}ProtectKernelTunables=yes
ProtectKernelModules=yes
ProtectControlGroups=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK

[Install]
WantedBy=multi-user.target
"
    )
}

/// As one word of a unit file.
fn quoted(path: &Path) -> String {
    let text = path.display().to_string().replace('%', "%%");
    match text.contains([' ', '"', '\'', '\\', ';']) {
        true => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
        false => text,
    }
}
