//! Reads a plan. Its tables are walked by hand, so that every error can point at its line.

use std::{collections::BTreeMap, path::Path, str::FromStr};

use toml::{Spanned, de::DeValue};

use super::{
    Chunks, Input, Job, JobError, Op, Resources, Step, VERSION, input,
    origin::{Origin, PlanText},
    resources,
    table::{ParseError, PlanTable},
};

/// Parses the text of a plan. Paths in it are relative to the working folder.
impl FromStr for Job {
    type Err = JobError;

    fn from_str(text: &str) -> Result<Self, JobError> {
        from_toml(text, Path::new("<plan>"))
    }
}

/// Parses the plan that was read from `file`. Paths in it are relative to that file.
pub fn from_toml(text: &str, file: &Path) -> Result<Job, JobError> {
    let folder = file.parent().unwrap_or(Path::new(""));
    let source = PlanText { file: file.into(), text: text.into() };
    match read(text, folder) {
        Ok(job) => Ok(Job { origin: Origin::from(source), ..job }),
        Err((span, problem)) => Err(JobError(source.point_at(span, &problem))),
    }
}

/// Reads a plan that was built as a table and has no lines. An error quotes the key and the value that it is about.
pub fn from_table(plan: &toml::Table) -> Result<Job, JobError> {
    let text = plan.to_string();
    read(&text, Path::new("")).map_err(|(span, problem)| {
        let start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        JobError(format!("{}: {problem}", text[start..].lines().next().unwrap_or("")))
    })
}

fn read(text: &str, folder: &Path) -> Result<Job, ParseError> {
    PlanTable::parse(text, folder)?.read(job)
}

fn job(table: &mut PlanTable<'_>) -> Result<Job, ParseError> {
    if let Some(version) = table.get::<Spanned<u32>>("version")?.filter(|v| *v.get_ref() != VERSION)
    {
        let problem = format!("this spmill reads plans of version {VERSION}, not {version}");
        return Err((version.span(), problem));
    }
    let mut job = Job {
        resources: table.table("resources", resources)?.unwrap_or_default(),
        chunks: table.table("chunks", chunks)?.unwrap_or_default(),
        inputs: table.table("inputs", inputs)?.unwrap_or_default(),
        ..Job::default()
    };
    if let Some(steps) = table.take("step") {
        let span = steps.span();
        let DeValue::Array(steps) = steps.into_inner() else {
            return Err((span, "each step begins with `[[step]]`, in double brackets".into()));
        };
        for value in steps {
            job.steps.push(table.child(value)?.read(step)?);
        }
    }
    Ok(job)
}

fn resources(table: &mut PlanTable<'_>) -> Result<Resources, ParseError> {
    Ok(Resources {
        memory: table.get("memory")?,
        page_cache: table.get("page_cache")?,
        device: table.get("device")?,
        device_memory: table.get("device_memory")?,
        link_rate: table.get("link_rate")?.map(|resources::Rate(rate)| rate),
        streams: table.get("streams")?,
        threads: table.get("threads")?,
        scratch: table.path("scratch")?,
    })
}

fn chunks(table: &mut PlanTable<'_>) -> Result<Chunks, ParseError> {
    let mut count = |key| Ok(table.get(key)?.map(std::num::NonZeroU64::get));
    Ok(Chunks { rows: count("rows")?, columns: count("columns")?, inner: count("inner")? })
}

fn inputs(table: &mut PlanTable<'_>) -> Result<BTreeMap<String, Input>, ParseError> {
    let named = table.take_all().into_iter().map(|(name, value)| {
        let input = match value.get_ref() {
            DeValue::String(_) | DeValue::Array(_) => input::parse_paths(value, table.folder)?,
            _ => table.child(value)?.read(input::parse)?,
        };
        Ok((name.into_inner().into_owned(), input))
    });
    named.collect()
}

fn step(table: &mut PlanTable<'_>) -> Result<Step, ParseError> {
    let (name, op) = (table.need("name")?, table.need::<Spanned<String>>("op")?);
    let (output, dtype) = (table.path("output")?, table.get("dtype")?);
    let (format, chunks) =
        (table.get("format")?, table.table("chunks", chunks)?.unwrap_or_default());
    let with_ids = table.get("with_ids")?;
    let op = Op::read(&op, table)?;
    Ok(Step { name, op, output, dtype, format, with_ids, chunks })
}

#[cfg(test)]
mod tests {
    use spmill_matrix::{Bytes, Distribution, Dtype, Norm, Reduce};

    use super::*;
    use crate::job::*;

    fn error(text: &str) -> String {
        from_toml(text, Path::new("plan.toml")).unwrap_err().to_string()
    }

    #[test]
    fn a_printed_job_reads_back() {
        let matmul = Matmul::new("graph", "x").reduce(Reduce::Max).arg_output("a \"b\".npy");
        let propagate =
            Propagate::new("graph", "y", 3).norm(Norm::Row).keep("0,2-3".parse().unwrap());
        let gradient = Gradient::new(Forward::Matmul, Side::B, ["graph", "x"], "y");
        let job = Job::new()
            .resources(Resources::new().memory(Bytes::mib(1536)).device(Device::CudaAt(1)))
            .chunks(Chunks::new().rows(8))
            .input("graph", Input::new("edges.txt").undirected(true).nodes(9))
            .step(Step::new("x", Generate::new(Distribution::Normal).shape([9, 2])))
            .step(Step::new("y", matmul).chunks(Chunks::new().inner(2)).dtype(Dtype::F16))
            .step(Step::new("dx", gradient.reduce(Reduce::Max).arg("y.arg")))
            .step(Step::new("hops", propagate).output("out"));
        assert_eq!(from_toml(&to_toml(&job).unwrap(), Path::new("plan.toml")).unwrap(), job);
    }

    #[test]
    fn paths_are_relative_to_the_plan() {
        let text = "\u{feff}[inputs]\r\nx = 'x.npy'\r\ny = { path = '/y.npy' }\r\n";
        let job = from_toml(text, Path::new("plans/a.toml")).unwrap();
        assert_eq!(job.inputs["x"].path, Path::new("plans/x.npy"));
        assert_eq!(job.inputs["y"].path, Path::new("/y.npy"));
    }

    #[test]
    fn errors_point_at_their_line() {
        let step = "[[step]]\nname = 'y'\nop = 'matmul'\na = 'g'\nb = 'x'\n";
        assert_eq!(
            error(&format!("{step}redcue = 'max'")),
            "plan.toml:6:1: unknown key `redcue`; did you mean `reduce`?\n    \
             6 | redcue = 'max'\n      | ^^^^^^"
        );
        for (text, expected) in [
            (
                &*format!("{step}reduce = 'maximum'"),
                ":6:10: unknown reduction `maximum`; did you mean `max`",
            ),
            (&*format!("{step}hops = 2"), ":6:1: unknown key `hops`"),
            (
                "[[step]]\nname = 'y'\nop = 'propagate'\ngraph = 'g'\nx = 'x'\nhop = 2",
                ":6:1: unknown key `hop`; did you mean `hops`",
            ),
            ("[[step]]\nname = 'y'\nop = 'matmul'", ":1:1: this needs the key `a`"),
            ("[resources]\nmemory = 'lots'", ":2:10: `lots` is not a size"),
            ("[chunks]\nrows = 0", ":2:8: invalid value"),
            ("[[steps]]", ":1:3: unknown key `steps`; did you mean `step`"),
            ("version = 2", ":1:11: this spmill reads plans of version 1, not 2"),
            ("é = ", ":1:"),
        ] {
            assert!(error(text).contains(expected), "{}", error(text));
        }
    }
}
