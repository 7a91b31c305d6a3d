//! What others wrote of a release: the crates in its programs, and the distribution's packages in its image.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::VERSION;
use crate::{
    images::{self, CNI_PLUGIN, PLUGIN, PROGRAMS},
    process::Run,
};

const PREFACE: &str = "\
Mooring is under the MIT licence. Its programs and its image also hold the works below, unchanged, each under its own
licence. The numbers in brackets refer to the texts that follow the list. Each program also holds Rust's standard
library, by the Rust Project Contributors, under MIT OR Apache-2.0.

The source of each crate is the release of that name and version that Cargo.lock pins; `cargo vendor` fetches all of
them. The source of each package is the distribution's source package that its entry names.

Some of these works are under the LGPL or the MPL, and are linked statically: crates into mooring-daemon, and the C
library into mooring-cni. You may change them and link the programs again. Mooring's source has all that this takes.
";

/// The full texts that crates and packages refer to without holding them. Debian's base-files has them.
const COMMON_LICENCES: [&str; 6] = ["Apache-2.0", "GPL-2", "GPL-3", "LGPL-2.1", "LGPL-3", "MPL-2.0"];

/// All the parts of a release.
pub(super) struct Parts(Vec<Part>);

struct Part {
    name: String,
    version: String,
    /// An SPDX expression. A package has none: its copyright file tells.
    licence: Option<String>,
    /// Who wrote it, and where its source is.
    origin: String,
    purl: String,
    licence_files: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Crate {
    name: String,
    version: String,
    source: Option<String>,
    license: Option<String>,
    authors: Vec<String>,
    repository: Option<String>,
    manifest_path: PathBuf,
}

impl Parts {
    /// Finds the crates of the shipped programs, and the packages that own `files`.
    pub fn find(files: &[PathBuf]) -> Result<Self> {
        let owners: BTreeSet<_> = files.iter().map(|file| owner(file)).collect::<Result<_>>()?;
        let packages = owners.iter().map(|name| package(name));
        Ok(Self(crates()?.into_iter().map(Crate::into_part).chain(packages).collect::<Result<_>>()?))
    }

    /// The list of parts, and then each distinct licence text once.
    pub fn notices(&self) -> Result<String> {
        let (mut list, mut texts, mut numbers) = (format!("{PREFACE}\n"), String::new(), BTreeMap::new());
        let mut cite = |file: &Path| -> Result<String> {
            let text = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            let next = format!("[{}]", numbers.len() + 1);
            let number = numbers.entry(String::from_utf8_lossy_owned(text)).or_insert_with_key(|text| {
                texts += &format!("\n{next} {}\n\n{}\n", "=".repeat(72), text.trim_end());
                next
            });
            Ok(number.clone())
        };
        for Part { name, version, licence, origin, licence_files, .. } in &self.0 {
            let cited: Vec<_> = licence_files.iter().map(|file| cite(file)).collect::<Result<_>>()?;
            let words: Vec<_> = licence.iter().cloned().chain(cited).collect();
            writeln!(list, "{name} {version}: {}\n    {origin}", words.join(" "))?;
        }
        writeln!(list, "\nWhere a work names a licence and does not hold its text:")?;
        writeln!(list, "MIT: the terms in LICENSE, with the work's authors as the copyright holders")?;
        for name in COMMON_LICENCES {
            writeln!(list, "{name}: {}", cite(&Path::new("/usr/share/common-licenses").join(name))?)?;
        }
        Ok(list + &texts)
    }

    /// The bill of materials, in CycloneDX.
    pub fn sbom(&self) -> Value {
        let component = |part: &Part| {
            let licences: Vec<_> = part.licence.iter().map(|licence| json!({ "expression": licence })).collect();
            json!({ "type": "library", "name": part.name, "version": part.version, "purl": part.purl, "licenses": licences })
        };
        json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "version": 1,
            "metadata": { "component": { "type": "container", "name": "mooring", "version": VERSION } },
            "components": self.0.iter().map(component).collect::<Vec<_>>(),
        })
    }
}

/// The other people's crates that are linked into the shipped programs.
fn crates() -> Result<Vec<Crate>> {
    // The programs are built with the whole workspace's features, so one tree of it has a branch for each.
    let mut tree = images::cargo("tree");
    tree.args(["--workspace", "--edges=normal,no-proc-macro", "--prefix=depth", "--no-dedupe"]);
    let tree = tree.run_patiently()?;
    let (mut linked, mut shipped) = (BTreeSet::new(), false);
    for line in tree.lines() {
        if let Some(root) = line.strip_prefix('0') {
            shipped = PROGRAMS.iter().chain(&[CNI_PLUGIN, PLUGIN]).any(|name| root.starts_with(&format!("{name} ")));
        }
        let mut words = line.trim_start_matches(|each: char| each.is_ascii_digit()).split(' ');
        linked.extend(words.next().zip(words.next()).filter(|_| shipped));
    }
    let metadata = images::cargo("metadata").args(["--format-version=1", "--filter-platform=host-tuple"]).run()?;
    let mut all: Vec<Crate> = serde_json::from_value(serde_json::from_str::<Value>(&metadata)?["packages"].take())?;
    all.retain(|each| each.source.is_some() && linked.contains(&(&each.name, &format!("v{}", each.version))));
    Ok(all)
}

impl Crate {
    fn into_part(self) -> Result<Part> {
        let Self { name, version, .. } = self;
        let licence = self.license.with_context(|| format!("the crate {name} names no licence"))?;
        let mut licence_files = Vec::new();
        find_licences(self.manifest_path.parent().context("a manifest is in a directory")?, &mut licence_files)?;
        licence_files.sort();
        let origin: Vec<_> = self.authors.into_iter().chain(self.repository).collect();
        Ok(Part {
            purl: format!("pkg:cargo/{name}@{}", version.replace('+', "%2B")),
            // Old crates write "MIT/Apache-2.0".
            licence: Some(licence.split('/').map(str::trim).collect::<Vec<_>>().join(" OR ")),
            origin: origin.join(", "),
            name,
            version,
            licence_files,
        })
    }
}

/// Looks in subdirectories too, where a crate keeps the C code that it bundles.
fn find_licences(dir: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if entry.file_type()?.is_dir() {
            find_licences(&entry.path(), found)?;
        } else if ["licen", "copying", "copyright", "notice"].iter().any(|start| name.starts_with(start))
            && !name.ends_with(".rs")
        {
            found.push(entry.path());
        }
    }
    Ok(())
}

/// The package that installed `file`.
fn owner(file: &Path) -> Result<String> {
    // /lib is a link to /usr/lib, and dpkg knows a file under only one of its two names.
    let file = fs::canonicalize(file)?;
    let names = [file.clone(), Path::new("/").join(file.strip_prefix("/usr").unwrap_or(&file))];
    let found = Command::new("dpkg-query").arg("--search").args(names).output()?.stdout;
    let found = String::from_utf8(found)?;
    let name = found.lines().find(|line| !line.contains("diversion")).and_then(|line| line.split_once(": "));
    Ok(name.with_context(|| format!("{} is from no package, so its licence is unknown", file.display()))?.0.into())
}

fn package(name: &str) -> Result<Part> {
    let format = "--showformat=${Package} ${Version} ${Architecture} ${source:Package} ${source:Version}";
    let shown = Command::new("dpkg-query").args(["--show", format, name]).run()?;
    let [name, version, architecture, source, source_version] = shown.split(' ').collect::<Vec<_>>()[..] else {
        bail!("dpkg-query says {shown:?} of {name}");
    };
    let system = Command::new("sh").args(["-ec", r#". /etc/os-release; printf %s "$ID $VERSION_ID""#]).run()?;
    let (vendor, distribution) = (system.split(' ').next().unwrap_or_default(), system.replace(' ', "-"));
    let escaped = version.replace('+', "%2B");
    Ok(Part {
        name: name.into(),
        version: version.into(),
        licence: None,
        origin: format!("{system}, source package {source} {source_version}"),
        purl: format!("pkg:deb/{vendor}/{name}@{escaped}?arch={architecture}&distro={distribution}&upstream={source}"),
        licence_files: vec![Path::new("/usr/share/doc").join(name).join("copyright")],
    })
}
