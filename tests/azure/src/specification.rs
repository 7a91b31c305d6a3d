//! Checks JSON against Azure's published OpenAPI files, where a copy of them is at hand.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    id::{Id, Kind},
    json::{items, text},
};

/// The folder `shared/arm/<part>` beside the repository or above it. Says that the check is skipped if there is none.
pub fn arm_data(part: &str) -> Option<PathBuf> {
    let mut places = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|above| above.join("shared/arm").join(part));
    let found = places.find(|place| place.is_dir());
    if found.is_none() {
        // The test harness hides what `eprintln!` writes in a test that passes.
        writeln!(io::stderr(), "skipped: ../shared/arm/{part} is absent").ok();
    }
    found
}

/// The compute and network providers' OpenAPI files.
pub struct Specification {
    /// Each file by its name, which is unique among them.
    files: BTreeMap<String, Value>,
}

/// A schema and the file that its references are relative to.
type Schema<'a> = (&'a str, &'a Value);

impl Specification {
    /// Loads the files from [`arm_data`], or says that the check is skipped.
    ///
    /// # Panics
    /// If the folder is there and cannot be read.
    pub fn find() -> Option<Self> {
        let mut specification = Self { files: BTreeMap::new() };
        specification.load(&arm_data("specification")?).expect("the specification is readable");
        Some(specification)
    }

    fn load(&mut self, folder: &Path) -> anyhow::Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.ends_with(".json") {
                self.files.insert(name, serde_json::from_slice(&fs::read(entry.path())?)?);
            } else if entry.file_type()?.is_dir() && name != "examples" {
                self.load(&entry.path())?;
            }
        }
        Ok(())
    }

    /// Checks that an operation exists and that the body fits it, and lists every mistake.
    ///
    /// Unknown fields are mistakes. So are read-only ones in a write to the compute provider; a network resource is
    /// written back whole, read-only fields and all. A null counts as absent.
    pub fn validate(&self, method: &str, path: &str, body: &Value) -> Result<(), Vec<String>> {
        let (file, operation, id) = self.operation(method, path)?;
        let Some(parameter) = items(&operation["parameters"]).iter().find(|parameter| parameter["in"] == "body") else {
            return if body.is_null() { Ok(()) } else { Err(vec![format!("{method} {path} takes no body")]) };
        };
        let mut mistakes = Vec::new();
        self.check((file, &parameter["schema"]), body, "", id.kind().is_compute(), &mut mistakes);
        // The schema requires an instance's location, but the recordings show a write without it succeeding.
        mistakes.retain(|mistake| id.kind() != Kind::Instance || mistake != "/location: is required");
        if mistakes.is_empty() { Ok(()) } else { Err(mistakes) }
    }

    /// Checks the body of a successful GET.
    pub fn validate_answer(&self, path: &str, body: &Value) -> Result<(), Vec<String>> {
        let (file, operation, _) = self.operation("GET", path)?;
        let mut mistakes = Vec::new();
        self.check((file, &operation["responses"]["200"]["schema"]), body, "", false, &mut mistakes);
        if mistakes.is_empty() { Ok(()) } else { Err(mistakes) }
    }

    fn operation(&self, method: &str, path: &str) -> Result<(&str, &Value, Id), Vec<String>> {
        let id = Id::new(path.split('?').next().unwrap_or(path));
        let segments = id.segments();
        for (name, file) in &self.files {
            for (template, operations) in file["paths"].as_object().into_iter().flatten() {
                let template: Vec<_> = template.split('/').skip(1).collect();
                let fits =
                    |(wanted, given): (&&str, &&str)| wanted.starts_with('{') || wanted.eq_ignore_ascii_case(given);
                if template.len() == segments.len()
                    && template.iter().zip(&segments).all(fits)
                    && let Some(operation) = operations.get(method.to_ascii_lowercase())
                {
                    return Ok((name, operation, id.clone()));
                }
            }
        }
        Err(vec![format!("the specification has no operation {method} {path}")])
    }

    /// A schema with all that it refers to and inherits from.
    fn parts<'a>(&'a self, (file, schema): Schema<'a>) -> Vec<Schema<'a>> {
        let mut parts = vec![(file, schema)];
        if let Some((other, pointer)) = text(&schema["$ref"]).split_once('#') {
            let file = other.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(file);
            let target = self.files.get(file).and_then(|content| content.pointer(pointer));
            parts.extend(target.into_iter().flat_map(|target| self.parts((file, target))));
        }
        parts.extend(items(&schema["allOf"]).iter().flat_map(|base| self.parts((file, base))));
        parts
    }

    fn check(&self, schema: Schema, value: &Value, at: &str, writable_only: bool, mistakes: &mut Vec<String>) {
        let parts = self.parts(schema);
        let keyword = |name: &str| parts.iter().find_map(|(file, part)| Some((*file, part.get(name)?)));
        if let Some(problem) = parts.iter().find_map(|(_, part)| problem(part, value)) {
            return mistakes.push(format!("{at}: {problem}"));
        }
        if writable_only && schema.1["readOnly"] == true {
            return mistakes.push(format!("{at}: is read-only"));
        }
        for (index, item) in items(value).iter().enumerate() {
            if let Some(schema) = keyword("items") {
                self.check(schema, item, &format!("{at}/{index}"), writable_only, mistakes);
            }
        }
        let required = parts.iter().flat_map(|(_, part)| items(&part["required"])).map(text);
        mistakes.extend(required.filter(|name| value[name].is_null()).map(|name| format!("{at}/{name}: is required")));
        for (name, field) in value.as_object().into_iter().flatten().filter(|(_, field)| !field.is_null()) {
            let declared = parts.iter().find_map(|(file, part)| Some((*file, part["properties"].get(name)?)));
            match declared.or_else(|| keyword("additionalProperties")) {
                Some(schema) => self.check(schema, field, &format!("{at}/{name}"), writable_only, mistakes),
                None if keyword("properties").is_some() => mistakes.push(format!("{at}/{name}: is unknown")),
                None => {}
            }
        }
    }
}

/// What is wrong with a value's type, choice or size.
fn problem(schema: &Value, value: &Value) -> Option<String> {
    let wanted = schema["type"].as_str().or(schema.get("properties").map(|_| "object"));
    let fits = match wanted {
        Some("object") => value.is_object(),
        Some("array") => value.is_array(),
        Some("string") => value.is_string(),
        Some("boolean") => value.is_boolean(),
        Some("integer") => value.is_i64(),
        Some("number") => value.is_number(),
        _ => true,
    };
    let (choices, number) = (items(&schema["enum"]), value.as_f64());
    let outside = |bound: &str, beyond: fn(f64, f64) -> bool| {
        number.zip(schema[bound].as_f64()).is_some_and(|(number, bound)| beyond(number, bound))
    };
    if !fits {
        Some(format!("is not of type {}", wanted?))
    } else if !choices.is_empty() && !choices.contains(value) {
        Some(format!("{value} is not one of {}", schema["enum"]))
    } else if outside("minimum", |number, least| number < least) || outside("maximum", |number, most| number > most) {
        Some(format!("{value} is out of range"))
    } else {
        None
    }
}
