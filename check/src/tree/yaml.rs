//! Reads YAML, and refuses aliases that would make a walk of the tree explode.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle};

use super::{MAX_DEPTH, Node, Quoting, Scalar, SyntaxError, count_value};
use crate::budget::{Budget, MAX_REPEATED};

pub(super) fn parse<'a>(text: &'a str, budget: &mut Budget) -> Result<Node<'a>, SyntaxError> {
    let mut builder =
        Builder { documents: Vec::new(), open: Vec::new(), anchors: HashMap::new(), budget };
    let options = granit_parser::options! { emit_comments: false };
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(|error| {
            let message = format!("it is not valid YAML: {}", error.info());
            SyntaxError { offset: error.marker().byte_offset().unwrap_or(0), message }
        })?;
        builder.read(event, span.byte_range().unwrap_or_default())?;
    }
    Ok(Node::List(builder.documents.into()))
}

struct Builder<'a, 'b> {
    documents: Vec<Node<'a>>,
    open: Vec<Collection<'a>>,
    anchors: HashMap<usize, (Node<'a>, Extent)>,
    budget: &'b mut Budget,
}

/// A list or a map that has not ended yet. A map's keys and values alternate.
struct Collection<'a> {
    children: Vec<Node<'a>>,
    is_map: bool,
    anchor: usize,
    extent: Extent,
}

/// What a node would measure with its aliases written out.
#[derive(Clone, Copy)]
struct Extent {
    size: usize,
    depth: usize,
}

impl<'a> Builder<'a, '_> {
    fn read(&mut self, event: Event<'a>, span: Range<usize>) -> Result<(), SyntaxError> {
        let is_map = matches!(event, Event::MappingStart(..));
        let is_collection = is_map || matches!(event, Event::SequenceStart(..));
        let is_key = self.open.last().is_some_and(|it| it.is_map && it.children.len() % 2 == 0);
        if is_collection || (!is_key && matches!(event, Event::Scalar(..) | Event::Alias(_))) {
            count_value(self.budget, span.start)?;
        }
        match event {
            Event::Scalar(text, style, anchor, _) => {
                let extent = Extent { size: 1 + text.len(), depth: 0 };
                self.add(scalar(text, style, span), anchor, extent);
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                if self.open.len() == MAX_DEPTH {
                    return Err(SyntaxError::too_deep(span.start));
                }
                let extent = Extent { size: 1, depth: 1 };
                self.open.push(Collection { children: Vec::new(), is_map, anchor, extent });
            }
            Event::SequenceEnd => self.close(|items| Node::List(items.into())),
            Event::MappingEnd => self.close(map),
            Event::Alias(anchor) => self.repeat(anchor, span.start)?,
            _ => {}
        }
        Ok(())
    }

    fn close(&mut self, build: fn(Vec<Node<'a>>) -> Node<'a>) {
        if let Some(Collection { children, anchor, extent, .. }) = self.open.pop() {
            self.add(build(children), anchor, extent);
        }
    }

    fn repeat(&mut self, anchor: usize, offset: usize) -> Result<(), SyntaxError> {
        let refuse = |message: String| SyntaxError { offset, message };
        let (node, extent) = self
            .anchors
            .get(&anchor)
            .cloned()
            .ok_or_else(|| refuse("an alias is inside its own anchor".into()))?;
        self.budget.repeated += extent.size;
        if self.budget.repeated > MAX_REPEATED {
            return Err(refuse(format!(
                "its YAML aliases expand past the limit of {} MiB",
                MAX_REPEATED >> 20
            )));
        }
        if self.open.len() + extent.depth > MAX_DEPTH {
            return Err(SyntaxError::too_deep(offset));
        }
        self.add(node, 0, extent);
        Ok(())
    }

    /// Anchor 0 stands for none.
    fn add(&mut self, node: Node<'a>, anchor: usize, extent: Extent) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), extent));
        }
        let Some(parent) = self.open.last_mut() else { return self.documents.push(node) };
        parent.children.push(node);
        parent.extent.size += extent.size;
        parent.extent.depth = parent.extent.depth.max(extent.depth + 1);
    }
}

fn map(children: Vec<Node<'_>>) -> Node<'_> {
    let entries = children.chunks_exact(2).map(|pair| {
        (pair[0].scalar().map(|key| key.text.clone()).unwrap_or_default(), pair[1].clone())
    });
    Node::Map(entries.collect())
}

fn scalar(text: Cow<'_, str>, style: ScalarStyle, span: Range<usize>) -> Node<'_> {
    let quoting = match style {
        ScalarStyle::Plain if ["", "~", "null"].contains(&&*text) => return Node::Nothing,
        ScalarStyle::SingleQuoted => Quoting::Single,
        ScalarStyle::DoubleQuoted => Quoting::Double,
        _ => Quoting::None,
    };
    Node::Scalar(Rc::new(Scalar { text, span, quoting }))
}
