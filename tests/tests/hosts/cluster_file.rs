use std::fs;

use etcdplus_tests::{Setup, Site, product};

#[test]
fn a_file_from_a_windows_editor_means_the_same() {
    let layout = Setup::members(1).layout();
    let file = Site::of(&layout).file();
    let plan = || {
        product()
            .words("cluster create --etcd-version 3.6 --dry-run")
            .flag("--cluster", &file)
            .run()
            .ok()
            .stdout
    };
    let (expected, text) =
        (plan(), format!("\u{feff}{}", fs::read_to_string(&file).unwrap().replace('\n', "\r\n")));
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        fs::write(&file, bytes).unwrap();
        assert_eq!(plan(), expected);
    }
}
