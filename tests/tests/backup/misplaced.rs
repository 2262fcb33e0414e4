//! Secrets in the wrong flag or variable.

use std::fs;

use etcdplus_tests::{Command, product};

use crate::store::Store;

/// Each secret has this in it.
const CORE: &str = "Q7XZQ7XZ";
const PASSWORD: &str = "Q7XZQ7XZ9";
const AGE_KEY: &str = "AGE-SECRET-KEY-1Q7XZQ7XZ";
const PEM_KEY: &str = "-----BEGIN PRIVATE KEY-----\nQ7XZQ7XZ==\n-----END PRIVATE KEY-----\n";
const URL: &str = "https://id:Q7XZQ7XZ@host.invalid/a?sig=Q7XZQ7XZ";
const CONFIG: &str = "kind: EncryptionConfiguration\nkeys:\n- secret: Q7XZQ7XZ\n";

#[track_caller]
fn assert_refused_unseen(command: Command) {
    for format in ["", "-w json --log-format json --verbose"] {
        let outcome =
            command.clone().words(format).run().never_mentions(CORE).never_mentions(&CORE.to_lowercase());
        assert!(!outcome.status.success(), "{outcome}");
    }
}

#[test]
fn a_files_content_in_place_of_its_name_is_explained_and_not_shown() {
    let store = Store::new();
    fs::create_dir(store.path()).unwrap();
    let status = "status --endpoints unix://none --user root";
    for (words, variable, secret) in [
        ("backup verify", "ETCDPLUS_IDENTITY", AGE_KEY),
        ("backup verify", "ETCDPLUS_CLUSTER", PASSWORD),
        ("backup verify", "ETCDPLUS_CLUSTER", URL),
        ("keys get /k --decode", "ETCDPLUS_ENCRYPTION_CONFIG", CONFIG),
        (status, "ETCDPLUS_PASSWORD_FILE", PASSWORD),
        (&format!("{status}:a"), "ETCDCTL_CACERT", PEM_KEY),
        (&format!("{status}:a --key k.pem"), "ETCDCTL_CERT", PEM_KEY),
    ] {
        let command = store.command(words).env(variable, secret);
        command.run().exits(2).mentions(&format!("{variable} takes a path"));
        assert_refused_unseen(command);
    }
    assert_refused_unseen(store.command("backup verify").flag("--identity", PASSWORD));
}

#[test]
fn a_value_that_cannot_be_used_is_not_repeated() {
    for secret in [PASSWORD, AGE_KEY, PEM_KEY, URL] {
        let status = product().words("status --endpoints unix://none");
        for variable in ["ETCDPLUS_WAIT", "ETCDPLUS_YES", "ETCDPLUS_STORE_PART_SIZE", "ETCDCTL_DIAL_TIMEOUT"]
        {
            assert_refused_unseen(status.clone().env(variable, secret));
        }
        assert_refused_unseen(status.clone().arg(secret));
        assert_refused_unseen(status.arg("--wait").arg(secret));
    }
    for secret in [AGE_KEY, PEM_KEY, URL, "AccountName=a;AccountKey=Q7XZQ7XZ"] {
        assert_refused_unseen(product().words("backup list").env("ETCDPLUS_STORE", secret));
        assert_refused_unseen(product().words("backup verify --").arg(secret));
    }
}

#[test]
fn the_help_shows_no_variables_value() {
    let variables = ["ETCDPLUS_STORE", "ETCDPLUS_IDENTITY", "ETCDPLUS_S3_REGION", "ETCDPLUS_SCHEDULE"];
    for words in ["--help", "backup run -h", "help backup run"] {
        let help = product().words(words).envs(variables.map(|name| (name, PASSWORD))).run();
        help.ok().mentions("ETCDPLUS_STORE").never_mentions(CORE);
    }
}
