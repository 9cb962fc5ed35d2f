//! Reads samples of a model's inputs one at a time, from the forms in which people have them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::iter::Peekable;
use std::path::{Path, PathBuf};

use tosalize_dialects::{
    DType, Diagnostic, ErrorKind, Listed, Result, Tensor, Type, abridged, bail, problem,
};

use crate::api::quantize::{Batches, SampleSource};
use crate::io::files;
use crate::io::numpy::{self, Array};

pub type Shapes = BTreeMap<String, Vec<usize>>;
/// A name, and a type with fixed sizes.
pub type Input = (String, Type);

pub enum Samples {
    Files { paths: Vec<PathBuf>, is_folder: bool },
    Batches(Peekable<Batches>),
}

/// One array, which holds one sample of an input or many.
enum Stack<'f> {
    Streamed(Array<Box<dyn Read + 'f>>),
    /// With how many of its bytes have been taken.
    Held(Tensor, usize),
}

/// By name. The array of a `.npy` file has an empty one.
type Stacks<'f> = BTreeMap<String, Stack<'f>>;

impl Samples {
    pub fn open(source: &SampleSource) -> Result<Samples> {
        let path = match source {
            SampleSource::Batches(batches) => return Ok(Samples::Batches(batches().peekable())),
            SampleSource::Path(path) if !path.is_dir() => {
                return Ok(Samples::Files { paths: vec![path.clone()], is_folder: false });
            }
            SampleSource::Path(path) => path,
        };
        let in_folder = |error| Diagnostic::from(error).about(path.display());
        let entries =
            fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = entries.map_err(in_folder)?;
        // macOS leaves a hidden file beside each one that it copies.
        let is_hidden = |path: &Path| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        paths.retain(|path| {
            matches!(files::extension(path).as_str(), "npy" | "npz") && !is_hidden(path)
        });
        // A model with state sees them in order, and 10 comes after 9.
        paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        if paths.is_empty() {
            bail!(Argument, "{} has no .npy or .npz file", path.display());
        }
        Ok(Samples::Files { paths, is_folder: true })
    }

    /// The shapes that one sample may have, by the first arrays, and the likeliest first.
    pub fn possible_shapes(&mut self) -> Result<Vec<Shapes>> {
        let (shapes, are_stacks): (Shapes, _) = match self {
            Samples::Files { paths, is_folder } => {
                let shapes = |stacks: Stacks| {
                    Ok(stacks.into_iter().map(|(name, x)| (name, x.shape().into())).collect())
                };
                (with_stacks(&paths[0], shapes)?, !*is_folder)
            }
            Samples::Batches(batches) => {
                let first = batches
                    .peek()
                    .ok_or_else(no_samples)?
                    .as_ref()
                    .map_err(|error| failed(error))?;
                (first.iter().map(|(name, x)| (name.clone(), x.shape().into())).collect(), false)
            }
        };
        // How many axes are dropped, and how many of size one are put in front.
        let changes: &[_] = if are_stacks { &[(1, 0), (1, 1)] } else { &[(0, 0), (0, 1), (1, 0)] };
        let changed = |&(dropped, added): &(usize, usize)| {
            let change = |shape: &[usize]| {
                [&[1][..added], shape.get(dropped..).unwrap_or_default()].concat()
            };
            shapes.iter().map(|(name, shape)| (name.clone(), change(shape))).collect()
        };
        Ok(changes.iter().map(changed).collect())
    }

    /// Gives `take` a tensor for each input, for each sample in turn, and tells how many there were.
    pub fn read(
        self,
        inputs: &[Input],
        take: &mut dyn FnMut(Vec<Tensor>) -> Result<()>,
    ) -> Result<usize> {
        let mut count = 0;
        match self {
            Samples::Files { paths, .. } => {
                for path in &paths {
                    count += with_stacks(path, |stacks| unstack(stacks, inputs, 0, take))?;
                }
            }
            Samples::Batches(batches) => {
                for batch in batches {
                    let batch = batch.map_err(|error| failed(&error))?.into_iter();
                    count += unstack(
                        batch.map(|(name, x)| (name, Stack::Held(x.0, 0))).collect(),
                        inputs,
                        count,
                        take,
                    )?;
                }
            }
        }
        if count == 0 { Err(no_samples()) } else { Ok(count) }
    }
}

fn no_samples() -> Diagnostic {
    problem!(Argument, "there are no samples").remedy("give a few dozen real inputs or more")
}

fn failed(error: &dyn std::fmt::Display) -> Diagnostic {
    problem!(Argument, "a sample could not be made: {error}")
}

/// The arrays are read from the file, since the pages of a map would stay in memory.
fn with_stacks<T>(path: &Path, work: impl FnOnce(Stacks) -> Result<T>) -> Result<T> {
    let opened = || {
        let (bytes, file) =
            (files::map(path)?, || Ok::<_, Diagnostic>(BufReader::new(File::open(path)?)));
        if files::extension(path) == "npy" {
            return work([(String::new(), Stack::of(Box::new(file()?))?)].into());
        }
        let archives = (0..numpy::open_npz(&bytes, file()?)
            .map_err(|problem| problem.remedy("save the samples with numpy.savez"))?
            .len())
            .map(|_| numpy::open_npz(&bytes, file()?));
        let (mut archives, mut stacks) =
            (archives.take(MOST_ARRAYS + 1).collect::<Result<Vec<_>>>()?, Stacks::new());
        if archives.len() > MOST_ARRAYS {
            let problem = problem!(Limit, "it has over {MOST_ARRAYS} arrays");
            return Err(problem.remedy("stack the samples of each input into one array"));
        }
        for (index, archive) in archives.iter_mut().enumerate() {
            let entry = archive.by_index(index).map_err(numpy::unreadable)?;
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            match (name.strip_suffix(".npy"), Stack::of(Box::new(entry))) {
                (Some(name), Ok(stack)) => _ = stacks.insert(name.into(), stack),
                (Some(name), Err(problem)) if problem.kind != ErrorKind::Unsupported => {
                    return Err(problem.about(format_args!("array {name:?}")));
                }
                // Labels and file names are no inputs.
                _ => {}
            }
        }
        work(stacks)
    };
    opened().map_err(|problem| problem.about(path.display()))
}

/// Each array of an archive is read through an open file of its own.
const MOST_ARRAYS: usize = 200;

fn unstack(
    mut stacks: Stacks,
    inputs: &[Input],
    first: usize,
    take: &mut dyn FnMut(Vec<Tensor>) -> Result<()>,
) -> Result<usize> {
    let names = abridged(stacks.keys().map(|name| format!("{name:?}")));
    let mut sources = vec![];
    for (name, ty) in inputs {
        let unnamed = if inputs.len() == 1 { stacks.remove("") } else { None };
        let stack = match unnamed.or_else(|| stacks.remove(name)) {
            Some(stack) => stack,
            None if stacks.contains_key("") => {
                let problem = problem!(
                    Argument,
                    "a .npy file has one array, and the model has {} inputs",
                    inputs.len()
                );
                return Err(problem.remedy("save the arrays by name, with numpy.savez"));
            }
            None => {
                let problem = problem!(Argument, "there is no array for {name:?}, only [{names}]");
                return Err(
                    problem.remedy(format!("name each array as the model does: {name:?} is {ty}"))
                );
            }
        };
        let shape = ty.sizes().unwrap_or_default();
        let count = sample_count(stack.shape(), &shape).ok_or_else(|| {
            problem!(Argument, "{name:?} is {ty}, and its array has the shape {}", Listed(stack.shape()))
                .remedy("give it that shape, in the source model's layout, with one more axis in front for the samples")
        })?;
        sources.push((stack, shape, count));
    }
    let count = sources.first().map_or(1, |source| source.2);
    if let Some(other) = sources.iter().position(|source| source.2 != count) {
        let (names, other_count) = ([&inputs[0].0, &inputs[other].0], sources[other].2);
        bail!(Argument, "{:?} has {count} samples, and {:?} has {other_count}", names[0], names[1]);
    }
    for index in first..first + count {
        let tensor =
            |((stack, shape, _), (name, ty)): (&mut (Stack, Vec<usize>, usize), &Input)| {
                stack
                    .next(shape)
                    .and_then(|x| converted(x, ty.dtype))
                    .map_err(|problem| problem.about(format_args!("{name:?}")))
            };
        let sample = sources.iter_mut().zip(inputs).map(tensor).collect::<Result<_>>();
        sample
            .and_then(&mut *take)
            .map_err(|problem| problem.about(format_args!("sample {index}")))?;
    }
    Ok(count)
}

/// An array may be one sample, a stack of them, a longer batch, or a sample without its batch of one.
fn sample_count(array: &[usize], sample: &[usize]) -> Option<usize> {
    match (array, sample) {
        _ if array == sample => Some(1),
        ([count, rest @ ..], _) if rest == sample => Some(*count),
        ([count, rest @ ..], [batch, same @ ..])
            if rest == same && (count >= batch || *count == 0) =>
        {
            count.checked_div(*batch)
        }
        (_, [1, same @ ..]) if array == same => Some(1),
        _ => None,
    }
}

fn converted(given: Tensor, to: DType) -> Result<Tensor> {
    let from = given.dtype();
    if from.is_float() != to.is_float() {
        let problem = problem!(Argument, "its array is {from}, and the model takes {to}");
        return Err(problem.remedy("prepare the samples as the model's inputs are prepared in use"));
    }
    let converted = given.cast(to);
    // A mask may hold −∞.
    let has_no_range = |x: f64| x.is_nan() || x == f64::INFINITY;
    let misfit = match to {
        DType::F32 => converted.elements::<f32>().iter().position(|&x| has_no_range(x.into())),
        _ if to.is_float() => converted.scalars().position(|x| has_no_range(x.float())),
        _ => given.scalars().position(|x| !to.narrowed().holds(x.int())),
    };
    match misfit {
        Some(index) if to.is_float() => Err(problem!(
            Argument,
            "element {index} is {}, so it has no range",
            converted.get(index)
        )
        .remedy("leave the sample out")),
        Some(index) => bail!(
            Argument,
            "element {index} is {}, which does not fit {}",
            given.get(index),
            to.narrowed()
        ),
        None => Ok(converted),
    }
}

impl<'f> Stack<'f> {
    fn of(file: Box<dyn Read + 'f>) -> Result<Stack<'f>> {
        let array = Array::open(file)?;
        Ok(if array.is_row_major { Stack::Streamed(array) } else { Stack::Held(array.whole()?, 0) })
    }

    fn shape(&self) -> &[usize] {
        match self {
            Stack::Streamed(array) => &array.shape,
            Stack::Held(tensor, _) => tensor.shape(),
        }
    }

    fn next(&mut self, shape: &[usize]) -> Result<Tensor> {
        match self {
            Stack::Streamed(array) => array.next(shape),
            Stack::Held(tensor, taken) => {
                let start = *taken;
                *taken += shape.iter().product::<usize>() * tensor.dtype().size();
                Tensor::from_bytes(tensor.dtype(), shape, tensor.bytes().slice(start..*taken))
            }
        }
    }
}
