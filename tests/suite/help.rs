//! What helps to write a command or a plan: examples, completions, the schema, and errors' lines.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{public_data::python, support::Sandbox};

const PLAN: &str = "\
[inputs]
graph = 'edges.txt'
features = { path = 'x.npy' }

[[step]]
name = 'hops'
op = 'propagate'
graph = 'graph'
x = 'features'
hops = 2

[[step]]
name = 'both'
op = 'concat'
parts = ['hops[1]', { from = 'hops[2]' }]
axis = 'columns'
output = 'both.npy'
";

#[test]
fn each_command_has_an_example_that_parses_and_is_completed() {
    let sandbox = Sandbox::new();
    let overview = sandbox.run("--help").out;
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let commands = Vec::from_iter(listed.filter_map(|line| line.split_whitespace().next()));
    assert!(commands.len() > 12, "{overview}");
    let scripts =
        ["bash", "zsh", "fish"].map(|shell| sandbox.run(&format!("completions {shell}")).out);
    for command in commands.into_iter().filter(|&command| command != "help") {
        assert!(scripts.iter().all(|script| script.contains(command)), "{command}");
        let help = sandbox.run(&format!("{command} --help")).out;
        let examples =
            help.split_once("\nExample").unwrap_or_else(|| panic!("{command} has none")).1;
        for example in examples.split("spmill ").skip(1) {
            // Two examples would do real work.
            let stop = if command == "generate" { "--print-plan" } else { "" };
            let arguments = example.split('>').next().unwrap().replace("/scratch", "nowhere");
            let outcome = sandbox.spmill(&format!("{arguments} {stop}")).outcome();
            assert!(example.starts_with(command) && outcome.status != Some(2), "{outcome:?}");
        }
    }
}

#[test]
fn output_is_plain_without_a_terminal_or_under_no_color() {
    let sandbox = Sandbox::new();
    for job in ["--help", "matmul", "generate normal --shape 9 -o x.npy -vv"] {
        let forced = sandbox.spmill(job).env("CLICOLOR_FORCE", 1).env("NO_COLOR", 1);
        for mut call in [sandbox.spmill(job), forced] {
            let outcome = call.outcome();
            assert!(!(outcome.out + &outcome.err).contains(['\x1b', '\r']), "{job}");
        }
    }
}

#[test]
fn a_mistyped_name_gets_its_line_and_the_nearest() {
    let sandbox = Sandbox::new();
    sandbox.write("edges.txt", "0 1\n").run("generate normal --shape 2,2 -o x.npy");
    for (right, wrong, words) in [
        ("x = 'features'", "x = 'featurs'", ["p.toml:9:5: ", "did you mean `features`"]),
        ("'hops[1]'", "'hop[1]'", ["p.toml:15:10: ", "did you mean `hops`"]),
        ("'hops[2]'", "'hops[3]'", ["p.toml:15:30: ", "does not have"]),
        ("'concat'", "'conct'", ["p.toml:14:6: ", "did you mean `concat`"]),
        (
            "'edges.txt'",
            "{ path = 'edges.txt', source_ids = 'feature' }",
            ["p.toml:2:44: ", "`features`"],
        ),
        ("hops = 2", "hops = 2\nteleport = 7", ["p.toml:6:8: ", "from 0 to 1"]),
    ] {
        sandbox.write("p.toml", PLAN.replace(right, wrong)).spmill("run p.toml").fails(&words);
    }
    let outcome = sandbox.write("p.toml", PLAN).spmill("run p.toml --input grahp=g.spm").outcome();
    assert!(outcome.err.contains("did you mean `graph`"), "{outcome:?}");
}

/// The parser lists all that it takes when it meets a word that is like none.
#[test]
fn the_schema_has_the_parsers_keys_and_choices() {
    let sandbox = Sandbox::new();
    let schema: Value = serde_json::from_str(&sandbox.run("schema").out).unwrap();
    let listed = |plan: &str| -> BTreeSet<String> {
        let said = sandbox.write("p.toml", plan).spmill("explain p.toml").fails(&["one of: "]).err;
        let list = said.split_once("one of: ").unwrap().1.lines().next().unwrap();
        list.split(", ").map(Into::into).collect()
    };
    let named = |name: &str| &schema["definitions"][name];
    let choices = |key: &Value| -> Option<BTreeSet<String>> {
        let link = key["$ref"].as_str().or(key["allOf"][0]["$ref"].as_str());
        let key = link.map_or(key, |link| schema.pointer(&link[1..]).unwrap());
        serde_json::from_value(key["enum"].clone()).ok()
    };
    // A table stands at the `@` of its plan.
    let check = |table: &Value, plan: &str| {
        let keys = table["properties"].as_object().unwrap();
        let required = table["required"].as_array().into_iter().flatten();
        let required = Vec::from_iter(required.map(|key| key.as_str().unwrap()));
        let with = |key: &str| {
            let sound = required.iter().filter(|other| **other != key).map(|&other| {
                let choice = choices(&keys[other]).and_then(|mut all| all.pop_first());
                match other {
                    "hops" | "rank" => format!("{other} = 1\n"),
                    "parts" => "parts = []\n".into(),
                    _ => format!("{other} = '{}'\n", choice.unwrap_or("x".into())),
                }
            });
            listed(&plan.replace('@', &format!("{}{key} = '000'", String::from_iter(sound))))
        };
        assert_eq!(with("000"), keys.keys().cloned().collect(), "{plan}");
        for (key, choices) in keys.iter().filter_map(|(name, key)| Some((name, choices(key)?))) {
            assert!(with(key).is_subset(&choices), "{key} in {plan}");
        }
    };
    check(&schema, "@");
    check(named("resources"), "[resources]\n@");
    check(named("chunks"), "[chunks]\n@");
    check(named("input"), "[inputs.x]\n@");
    check(named("view"), "[[step]]\nname = 'y'\nop = 'convert'\n[step.x]\n@");
    let ops = listed("[[step]]\nname = 'y'\nop = '000'");
    assert_eq!(choices(&named("step")["properties"]["op"]).unwrap(), ops);
    ops.iter().for_each(|op| check(named(op), &format!("[[step]]\nname = 'y'\nop = '{op}'\n@")));
}

#[test]
fn the_schema_takes_the_examples_and_refuses_a_slip() {
    const SCRIPT: &str = "
import json, pathlib, tomllib, jsonschema
schema = json.load(open('schema.json'))
jsonschema.Draft7Validator.check_schema(schema)
validator = jsonschema.Draft7Validator(schema)
for plan in pathlib.Path().glob('*.toml'):
    text = plan.read_text()
    validator.validate(tomllib.loads(text))
    assert not validator.is_valid(tomllib.loads(text.replace('output =', 'outptu ='))), plan
";
    let Some(python) = python("jsonschema, tomllib") else { return };
    let sandbox = Sandbox::new();
    sandbox.write("schema.json", sandbox.run("schema").out).write("own.toml", PLAN);
    for example in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap() {
        let path = example.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "toml") {
            std::fs::copy(&path, sandbox.path(path.file_name().unwrap())).unwrap();
        }
    }
    python(&sandbox, &["-c", SCRIPT]);
}
