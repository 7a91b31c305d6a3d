//! Keeps the manual equal to the code. With `UPDATE_DOCS=1`, it rewrites the parts that are made from the code.

use std::{collections::BTreeSet, env, fs, process::Command};

use anyhow::{Context, Result};
use kube::CustomResourceExt;
use mooring_controller::problem::{Reason, Severity};
use mooring_crds::{StaticGatewayConfiguration, choice::MAX_PER_POD, node::MAX_GATEWAYS};
use mooring_lab::{Run, checkout, manual::page};
use serde_json::{Value, json};

type Names = BTreeSet<String>;

const CODE: [&str; 6] = ["cli/src", "cni-plugin/src", "controller/src", "crds/src", "daemon/src", "telemetry/src"];

/// The quoted names in the first column of each table with this first heading.
fn listed(text: &str, heading: &str) -> Names {
    let tables = text.split("\n\n").filter(|table| table.starts_with(&format!("| {heading} |")));
    let cells = tables.flat_map(str::lines).filter_map(|row| row.split('|').nth(1));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(Into::into).collect()
}

/// Each match of a Perl pattern in the files below `paths`. It may span lines.
fn found(pattern: &str, paths: &[&str]) -> Result<Names> {
    let matches = Command::new("grep").current_dir(checkout()).args(["-rhzoP", pattern]).args(paths).run()?;
    Ok(matches.split_terminator('\0').map(Into::into).collect())
}

#[track_caller]
fn assert_same(code: &Names, manual: &Names) {
    let (lacking, stale): (Vec<_>, Vec<_>) = (code.difference(manual).collect(), manual.difference(code).collect());
    assert!(lacking.is_empty() && stale.is_empty(), "the manual lacks {lacking:?}, and the code {stale:?}");
}

/// Checks that `wanted` stands between the two marks in `file`, or puts it there.
fn keep(file: &str, [before, after]: [&str; 2], wanted: &str) -> Result<()> {
    let path = checkout().join(file);
    let text = fs::read_to_string(&path)?;
    let (head, rest) = text.split_once(before).with_context(|| format!("{file} lacks {before}"))?;
    let (present, tail) = rest.split_once(after).with_context(|| format!("{file} lacks {after}"))?;
    if present != wanted {
        assert!(env::var_os("UPDATE_DOCS").is_some(), "{file} is stale: run this test with UPDATE_DOCS=1");
        fs::write(path, [head, before, wanted, after, tail].concat())?;
    }
    Ok(())
}

fn gateway_schema() -> Value {
    json!(StaticGatewayConfiguration::crd().spec.versions[0].schema)["openAPIV3Schema"]["properties"].take()
}

fn keys(schema: &Value) -> Names {
    schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect()
}

#[test]
fn the_reference_has_each_resource_and_each_field_of_a_gateway() -> Result<()> {
    let (text, schema) = (page("reference")?, gateway_schema());
    assert_same(&found(r#"\n    kind = "\K\w+"#, &["crds/src"])?, &listed(&text, "Kind"));
    let (spec, status) = text.split_once("### Status").context("no status")?;
    assert_same(&keys(&schema["spec"]), &listed(spec, "Field"));
    assert_same(&keys(&schema["status"]), &listed(status, "Field"));
    Ok(())
}

#[test]
fn the_reference_has_each_annotation_and_label() -> Result<()> {
    let text = page("reference")?.replace("…/", "egressgateway.kubernetes.azure.com/");
    let code = found(r#""\K[a-z.]*(kubernetes|kubeegressgateway)\.azure\.com/(?!v1)[\w-]+(?=")"#, &CODE)?;
    assert_same(&code, &(&listed(&text, "You set") | &listed(&text, "Mooring sets")));
    Ok(())
}

#[test]
fn the_reference_has_each_metric() -> Result<()> {
    let names = listed(&page("reference")?, "Metric").into_iter().map(|name| name.trim_end_matches("_total").into());
    assert_same(&found(r#"page\.(add|gauges|counters)\(\s*"\K\w+"#, &CODE)?, &names.collect());
    Ok(())
}

#[test]
fn the_reference_and_the_schema_have_each_value() -> Result<()> {
    fn leaves(schema: &Value, path: &str) -> Names {
        let below = |key: &String| leaves(&schema["properties"][key], &format!("{path}.{key}"));
        let all: Names = keys(schema).iter().flat_map(below).collect();
        if all.is_empty() { [path[1..].into()].into() } else { all }
    }
    let chart = |file: &str| fs::read_to_string(checkout().join("charts/mooring").join(file));
    let (mut table, mut path, mut comment) =
        ("\n\n| Value | Default | Meaning |\n|---|---|---|\n".to_owned(), vec![], vec![]);
    for line in chart("values.yaml")?.lines() {
        if let Some(words) = line.trim().strip_prefix("# ") {
            comment.push(words.to_owned());
            continue;
        }
        let meaning = std::mem::take(&mut comment).join(" ");
        let Some((key, default)) = line.split_once(':') else { continue };
        path.truncate((key.len() - key.trim_start().len()) / 2);
        path.push(key.trim().to_owned());
        if !default.is_empty() {
            assert!(!meaning.is_empty(), "{key} has no comment");
            let default =
                if [r#" """#, " null"].contains(&default) { String::new() } else { format!(" `{}`", default.trim()) };
            table += &format!("| `{}` |{default} | {meaning} |\n", path.join("."));
        }
    }
    assert_same(&leaves(&serde_json::from_str(&chart("values.schema.json")?)?, ""), &listed(&table, "Value"));
    keep("docs/reference.md", ["values.yaml. -->", "\n<!-- End"], &table)
}

#[test]
fn troubleshooting_has_each_reason_under_its_severity_and_each_event() -> Result<()> {
    let text = page("troubleshooting")?;
    for (severity, heading) in [
        (Severity::Progress, "Work under way"),
        (Severity::Setback, "May pass by itself"),
        (Severity::Blocked, "Needs you"),
    ] {
        let reasons = Reason::ALL.iter().filter(|reason| reason.severity() == severity);
        assert_same(&reasons.map(|reason| reason.name().into()).collect(), &listed(&text, heading));
    }
    assert_same(&found(r#"\.(warn|on_node)\(\s*"(?!Pod"|Node")\K\w+"#, &["daemon/src"])?, &listed(&text, "Event"));
    Ok(())
}

#[test]
fn the_sizes_are_the_codes() -> Result<()> {
    let (text, spec) = (page("limits")?.replace(',', ""), gateway_schema()["spec"]["properties"].take());
    let policy = found(r"MAX_ENTRIES: usize = \K[\d_]+", &["daemon/src/policy.rs"])?.pop_first().context("no limit")?;
    let lists = spec.as_object().into_iter().flatten().filter_map(|(name, field)| {
        Some(format!("`{name}` | {} |", field.get("maxItems").or(field.get("maxProperties"))?))
    });
    let others = [
        format!("one pod | {MAX_PER_POD} |"),
        format!("one node | {MAX_GATEWAYS} |"),
        format!("one pool | {MAX_GATEWAYS} |"),
        format!("NetworkPolicies | {} |", policy.replace('_', "")),
    ];
    for row in lists.chain(others) {
        assert!(text.contains(&row), "docs/limits.md lacks {row}");
    }
    Ok(())
}

#[test]
fn the_version_is_the_workspaces() -> Result<()> {
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    keep("charts/mooring/Chart.yaml", ["\nversion: ", "\n"], VERSION)?;
    keep("charts/mooring/Chart.yaml", ["\nappVersion: ", "\n"], VERSION)?;
    keep("docs/install.md", ["\nVERSION=", "\n"], VERSION)?;
    assert!(fs::read_to_string(checkout().join("CHANGELOG.md"))?.contains(&format!("\n## {VERSION}\n")));
    Ok(())
}

#[test]
fn each_link_leads_somewhere() -> Result<()> {
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|each: char| !each.is_alphanumeric() && each != '-', "")
    };
    let mut pages = Vec::new();
    for directory in ["", "docs", "daemon/wireguard", "tests/azure"] {
        for entry in fs::read_dir(checkout().join(directory))? {
            pages.push(entry?.path());
        }
    }
    for page in pages.into_iter().filter(|path| path.extension() == Some("md".as_ref())) {
        let text = fs::read_to_string(&page)?;
        for link in
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_section = || {
                let text = fs::read_to_string(&target).unwrap_or_default();
                text.lines()
                    .filter_map(|line| line.strip_prefix('#')?.split_once(' '))
                    .any(|(_, title)| anchor(title) == section)
            };
            assert!(target.exists() && (section.is_empty() || has_section()), "{} links to {link}", page.display());
        }
    }
    Ok(())
}
