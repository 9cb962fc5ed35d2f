//! Enums, and structs with public fields, must stay free to grow. Losing `#[non_exhaustive]` breaks
//! no program, so only the source shows it.

use std::fs;
use std::path::Path;

use crate::in_repository;

const ENUMS: &str = "DType ErrorKind Feature Format IoLayout Level";
const STRUCTS: &str = "Agreement CheckOptions CheckReport Options Port Quantization RunOptions \
                       Target TimedStep VerifyReport";

fn sources(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|it| it == "rs") => {
            fs::read_to_string(path).unwrap()
        }
        Err(_) => String::new(),
    }
}

#[test]
fn enums_and_option_structs_are_non_exhaustive() {
    let entries = fs::read_dir(in_repository("")).unwrap().map(|entry| entry.unwrap().path());
    let crates = entries.chain([in_repository("")]);
    let code: String = crates.map(|folder| sources(&folder.join("src"))).collect();
    let marked: Vec<_> = (code.split("#[non_exhaustive]").skip(1))
        .filter_map(|after| after.lines().find(|line| line.starts_with("pub ")))
        .collect();
    for (kind, names) in [("enum", ENUMS), ("struct", STRUCTS)] {
        for name in names.split(' ') {
            let declaration = format!("pub {kind} {name} {{");
            assert!(marked.contains(&&*declaration), "{name} must be #[non_exhaustive]");
        }
    }
}
