//! Imports go one way, and operations have no effect except through the seam.

use std::fs;
use std::path::{Path, PathBuf};

use etcdplus_tests::checkout;

/// A source file, without its comments and unit tests.
struct Source {
    path: PathBuf,
    module: Vec<String>,
    code: String,
}

fn sources(dir: &Path, module: &[String]) -> Vec<Source> {
    let of_entry = |path: PathBuf| {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_parent = ["mod", "lib", "main"].contains(&name.as_str());
        let module = module.iter().cloned().chain((!is_parent).then(|| name.clone())).collect::<Vec<_>>();
        if path.is_dir() {
            return sources(&path, &module);
        }
        if path.extension().is_none_or(|extension| extension != "rs") {
            return Vec::new();
        }
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n");
        if name.ends_with("tests") { Vec::new() } else { vec![Source { path, module, code }] }
    };
    fs::read_dir(dir).unwrap().flat_map(|entry| of_entry(entry.unwrap().path())).collect()
}

/// Reads one path from the start of `text`, or each of a tree such as `a::{b, c::d}`.
fn read_paths(text: &mut &str, mut prefix: Vec<String>, found: &mut Vec<Vec<String>>) {
    *text = text.trim_start();
    if let Some(rest) = text.strip_prefix('{') {
        *text = rest;
        while !text.starts_with('}') {
            read_paths(text, prefix.clone(), found);
            *text = text[text.find([',', '}']).unwrap()..].trim_start_matches(',').trim_start();
        }
        *text = &text[1..];
        return;
    }
    let (name, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    match name {
        "crate" => prefix.clear(),
        "super" => drop(prefix.pop()),
        _ => prefix.push(name.to_owned()),
    }
    *text = rest.trim_start_matches("::");
    if rest.starts_with("::") { read_paths(text, prefix, found) } else { found.push(prefix) }
}

impl Source {
    /// From the crate's root.
    fn imports(&self) -> Vec<Vec<String>> {
        let mut found = Vec::new();
        let starts = ["crate::", "super::"].into_iter().flat_map(|start| self.code.match_indices(start));
        for (at, _) in starts.filter(|(at, _)| !self.code[..*at].ends_with(':')) {
            read_paths(&mut &self.code[at..], self.module.clone(), &mut found);
        }
        found
    }
}

/// The modules that a file declares, in its order.
fn declared(file: &str) -> Vec<String> {
    let text = fs::read_to_string(checkout(file)).unwrap();
    let name = |line: &str| Some(line.split_once("mod ")?.1.strip_suffix(';')?.to_owned());
    text.lines().filter_map(name).collect()
}

/// Each file in one of the modules of `order` that imports a later one. The modules lie `depth` below the root.
fn upward_imports(all: &[Source], depth: usize, order: &[String]) -> Vec<String> {
    let rank = |path: &[String]| order.iter().position(|name| Some(name) == path.get(depth));
    let mut upward = Vec::new();
    for (source, own) in all.iter().filter_map(|source| Some((source, rank(&source.module)?))) {
        let is_upward =
            |path: &Vec<String>| path.starts_with(&source.module[..depth]) && rank(path) > Some(own);
        let imports = source.imports().into_iter().filter(is_upward);
        upward.extend(imports.map(|path| format!("{} imports {}", source.path.display(), path.join("::"))));
    }
    upward
}

#[test]
fn a_folder_of_core_imports_only_the_root_files_and_the_folders_before_it() {
    let order = declared("core/src/lib.rs");
    let root_files = order.iter().take_while(|name| checkout(&format!("core/src/{name}.rs")).exists());
    let root_files = Vec::from_iter(root_files.cloned());
    let mut all = sources(&checkout("core/src"), &[]);
    // The root files count as one module, and may import each other.
    all.iter_mut().filter(|it| it.module.first().is_some_and(|name| root_files.contains(name))).for_each(
        |it| {
            it.module[0].clone_from(root_files.last().unwrap());
        },
    );
    assert_eq!(upward_imports(&all, 0, &order), [""; 0]);
}

#[test]
fn an_operation_imports_only_the_engine_and_the_operations_before_it() {
    let all = Vec::from_iter(
        sources(&checkout("core/src"), &[])
            .into_iter()
            .filter(|it| it.module.first().is_some_and(|it| it == "operation")),
    );
    assert_eq!(upward_imports(&all, 1, &declared("core/src/operation/mod.rs")), [""; 0]);
}

#[test]
fn a_module_of_the_binary_imports_only_those_before_it() {
    assert_eq!(upward_imports(&sources(&checkout("cli/src"), &[]), 0, &declared("cli/src/main.rs")), [""; 0]);
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let order = ["low", "high"].map(str::to_owned);
    for code in
        ["use crate::high::A;", "use crate::{low::{B}, high as h};", "let a = super::super::high::f();"]
    {
        let module = ["low", "file"].map(str::to_owned).to_vec();
        let source = Source { path: PathBuf::new(), module, code: code.to_owned() };
        assert_eq!(upward_imports(&[source], 0, &order).len(), 1, "{code}");
    }
}

#[test]
fn operations_reach_the_clock_chance_threads_and_programs_only_through_the_seam() {
    let bypasses =
        ["Utc::now", "Instant::now", "SystemTime", "rand::", "thread::", "process::Command", ".dial("];
    for source in sources(&checkout("core/src"), &[])
        .iter()
        .filter(|it| it.module.first().is_some_and(|it| it == "operation" || it == "cluster"))
    {
        let found = bypasses.iter().find(|bypass| source.code.contains(**bypass));
        assert_eq!(found, None, "in {}", source.path.display());
    }
}
