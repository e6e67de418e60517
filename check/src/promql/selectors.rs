//! Walks a syntax tree, carrying down to each selector what is done with its series.

use std::ops::Range;

use promql_parser::label::{METRIC_NAME, Matcher};
use promql_parser::parser::token::{
    T_AVG, T_BOTTOMK, T_COUNT_VALUES, T_LIMIT_RATIO, T_LIMITK, T_LOR, T_LUNLESS, T_MAX, T_MIN,
    T_QUANTILE, T_SUM, T_TOPK,
};
use promql_parser::parser::{
    AggregateExpr, BinaryExpr, Call, Expr, LabelModifier, VectorMatchCardinality, VectorSelector,
};

use super::skeleton::{AGGREGATORS, Skeleton, token_index};
use super::token::{Kind, Token};
use super::{Bucket, Fragment, Query, Selector, is_adapter_variable, per_pod};

const COUNTER_FUNCTIONS: &[&str] = &["rate", "irate", "increase", "resets"];
/// Functions whose result lies within the range of their input.
const RANGE_KEEPING: &[&str] = &[
    "avg_over_time",
    "min_over_time",
    "max_over_time",
    "last_over_time",
    "first_over_time",
    "quantile_over_time",
    "label_replace",
    "label_join",
    "sort",
    "sort_desc",
    "scalar",
    "abs",
];
/// Functions whose result has other labels than their input.
const RELABELLING: &[&str] =
    &["label_replace", "label_join", "info", "scalar", "absent", "absent_over_time"];

pub(super) fn collect(
    tree: &Expr,
    tokens: &[Token<'_>],
    skeleton: &Skeleton,
    threshold: Option<f64>,
) -> Query {
    let mut walker = Walker { tokens, query: Query::default() };
    walker.walk(tree, Scope { threshold, ..Scope::default() });
    if skeleton.hides_an_operation {
        for selector in &mut walker.query.selectors {
            (selector.counter_function, selector.threshold, selector.loses_le_in) =
                (None, None, None);
        }
    }
    let name = per_pod::name(tree, tokens).filter(|_| !skeleton.hides_an_operation);
    let mut query = walker.query;
    query.per_pod =
        name.and_then(|name| query.selectors.iter().position(|it| it.name.text == name));
    query.selectors.shrink_to_fit();
    query
}

/// What the enclosing expressions do with a value.
#[derive(Clone, Copy, Default)]
struct Scope<'e> {
    /// The labels that the nearest aggregation groups by.
    grouping: &'e [String],
    counter_function: Option<&'static str>,
    threshold: Option<f64>,
    buckets: Buckets,
    may_be_absent: bool,
    has_fallback: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Buckets {
    #[default]
    NotNeeded,
    Needed,
    Lost,
}

impl Scope<'_> {
    /// For an expression whose labels and values do not reach the result as they are.
    fn apart(self) -> Self {
        Self {
            may_be_absent: self.may_be_absent,
            has_fallback: self.has_fallback,
            ..Self::default()
        }
    }
}

struct Walker<'t> {
    tokens: &'t [Token<'t>],
    query: Query,
}

impl<'t> Walker<'t> {
    /// Returns the selectors found.
    fn walk<'e>(&mut self, expr: &'e Expr, scope: Scope<'e>) -> Range<usize> {
        let first = self.query.selectors.len();
        match expr {
            Expr::VectorSelector(selector) => self.select(selector, scope),
            Expr::MatrixSelector(matrix) => self.select(&matrix.vs, scope),
            Expr::Aggregate(aggregate) => self.aggregate(aggregate, scope),
            Expr::Binary(binary) => self.binary(binary, scope),
            Expr::Call(call) => self.call(call, scope),
            Expr::Paren(inner) => return self.walk(&inner.expr, scope),
            Expr::Subquery(inner) => return self.walk(&inner.expr, scope),
            Expr::Unary(inner) => {
                return self.walk(&inner.expr, Scope { threshold: None, ..scope });
            }
            Expr::NumberLiteral(_) | Expr::StringLiteral(_) | Expr::Extension(_) => {}
        }
        first..self.query.selectors.len()
    }

    fn aggregate<'e>(&mut self, aggregate: &'e AggregateExpr, scope: Scope<'e>) {
        if let Some(parameter) = &aggregate.param {
            self.walk(parameter, scope.apart());
        }
        let op = aggregate.op.id();
        let picks_series = matches!(op, T_TOPK | T_BOTTOMK | T_LIMITK | T_LIMIT_RATIO);
        let grouping: &[String] = match &aggregate.modifier {
            Some(LabelModifier::Include(labels)) if op != T_COUNT_VALUES => &labels.labels,
            _ => &[],
        };
        // An adapter sums for each pod, which most often has one series.
        let is_for_each_pod = || grouping.iter().filter_map(|it| self.token(it)).any(is_group_by);
        let keeps_range = picks_series
            || matches!(op, T_AVG | T_MIN | T_MAX | T_QUANTILE)
            || (op == T_SUM && is_for_each_pod());
        let loses_le =
            scope.buckets == Buckets::Needed && !picks_series && !self.keeps_le(aggregate);
        let inner = Scope {
            grouping,
            threshold: scope.threshold.filter(|_| keeps_range),
            buckets: if loses_le { Buckets::Lost } else { scope.buckets },
            ..scope.apart()
        };
        self.walk(&aggregate.expr, inner);
    }

    fn keeps_le(&self, aggregate: &AggregateExpr) -> bool {
        let tokens = |labels: &[String]| {
            labels.iter().filter_map(|label| self.token(label)).collect::<Vec<_>>()
        };
        match &aggregate.modifier {
            None => false,
            Some(LabelModifier::Exclude(labels)) => {
                tokens(&labels.labels).iter().all(|label| label.content() != "le")
            }
            // VictoriaMetrics calls it `vmrange`.
            Some(LabelModifier::Include(labels)) => tokens(&labels.labels).iter().any(|label| {
                (label.kind == Kind::Template && !is_group_by(label))
                    || ["le", "vmrange"].contains(&label.content())
            }),
        }
    }

    fn call<'e>(&mut self, call: &'e Call, scope: Scope<'e>) {
        let name = call.func.name;
        let outer = if RELABELLING.contains(&name) { scope.apart() } else { scope };
        let inner = Scope {
            counter_function: COUNTER_FUNCTIONS.contains(&name).then_some(name),
            threshold: scope.threshold.filter(|_| RANGE_KEEPING.contains(&name)),
            buckets: if name == "histogram_quantile" { Buckets::Needed } else { outer.buckets },
            may_be_absent: scope.may_be_absent || name.starts_with("absent"),
            ..outer
        };
        for argument in &call.args.args {
            self.walk(argument, inner);
        }
    }

    fn binary<'e>(&mut self, binary: &'e BinaryExpr, scope: Scope<'e>) {
        let op = binary.op.id();
        let (mut left, mut right) = (scope.apart(), scope.apart());
        match (number(&binary.lhs), number(&binary.rhs)) {
            (None, None) if op == T_LOR => {
                left = Scope { has_fallback: true, grouping: &[], ..scope };
                right = Scope { grouping: &[], ..scope };
            }
            (None, None) => {
                // The result has the labels of the side with many series.
                let card = binary.modifier.as_ref().map(|modifier| &modifier.card);
                let many = if matches!(card, Some(VectorMatchCardinality::OneToMany(_))) {
                    &mut right
                } else {
                    &mut left
                };
                many.buckets = scope.buckets;
                right.has_fallback |= op == T_LUNLESS;
            }
            (lhs, rhs) => {
                let threshold = lhs.or(rhs).filter(|_| binary.op.is_comparison_operator());
                left = Scope { threshold, counter_function: None, ..scope };
                right = left;
            }
        }
        let sides = [self.walk(&binary.lhs, left), self.walk(&binary.rhs, right)];
        if op == T_LOR {
            self.query.alternatives.push(sides);
        }
    }

    fn select(&mut self, vector: &VectorSelector, scope: Scope<'_>) {
        let matchers = &vector.matchers.matchers;
        let by_name = vector.name.as_deref().and_then(|name| self.token(name)).map(Selector::named);
        let Some(named) = by_name.or_else(|| matchers.iter().find_map(|m| self.name_in(m))) else {
            return;
        };
        let matched = matchers.iter().filter(|m| self.needs_its_label(m)).map(|m| &m.name);
        let labels = matched.chain(scope.grouping).filter_map(|label| self.token(label));
        let is_literal = |label: &&Token<'_>| matches!(label.kind, Kind::Word | Kind::Quoted);
        let loses_le = scope.buckets == Buckets::Lost;
        self.query.selectors.push(Selector {
            labels: labels.filter(is_literal).map(Fragment::of).collect(),
            bucket: matchers.iter().find_map(|matcher| self.bucket_in(matcher)).map(Box::new),
            counter_function: scope.counter_function,
            threshold: scope.threshold,
            loses_le_in: loses_le.then(|| self.aggregation_before(&named.name)),
            may_be_absent: scope.may_be_absent,
            has_fallback: scope.has_fallback,
            ..named
        });
    }

    /// `{__name__="a"}`, `{__name__=~"a.+"}` or `{"a"}`.
    fn name_in(&self, matcher: &Matcher) -> Option<Selector> {
        let value = self.token(&matcher.value)?;
        let is_regex = match self.token(&matcher.name) {
            None => false,
            Some(label)
                if label.content() == METRIC_NAME && self.operator(matcher).starts_with('=') =>
            {
                self.operator(matcher) == "=~"
            }
            Some(_) => return None,
        };
        let is_special = |c: char| {
            matches!(c, '$' | '[' | '{')
                || (is_regex && !c.is_alphanumeric() && !matches!(c, '_' | ':'))
        };
        // A regular expression is anchored anyway, so `^a$` is the name `a`.
        let written = value.content();
        let name = if is_regex { written.trim_start_matches('^') } else { written };
        let start = value.content_span().end - name.len();
        let name = if is_regex { name.trim_end_matches('$') } else { name };
        Some(match name.contains(is_special) {
            true => Selector { is_pattern: true, ..Selector::named(value) },
            false => Selector {
                name: Fragment { text: name.to_owned(), span: start..start + name.len() },
                ..Selector::default()
            },
        })
    }

    fn bucket_in(&self, matcher: &Matcher) -> Option<Bucket> {
        self.token(&matcher.name).filter(|label| label.content() == "le")?;
        let token = self.token(&matcher.value).filter(|token| token.kind == Kind::Quoted)?;
        let mut value = Fragment::of(token);
        if !token.text.starts_with('`') {
            value.text = value.text.replace(r"\\", r"\");
        }
        let operator = self.operator(matcher);
        operator.starts_with('=').then_some(Bucket { value, is_regex: operator == "=~" })
    }

    /// A matcher that also accepts the empty string does not mind a missing label.
    fn needs_its_label(&self, matcher: &Matcher) -> bool {
        let value = self.token(&matcher.value).map_or("", Token::content);
        match self.operator(matcher) {
            "=" => !value.is_empty(),
            "=~" => !value.split('|').any(|branch| ["", ".*"].contains(&branch)),
            "!=" => value.is_empty(),
            _ => false,
        }
    }

    fn operator(&self, matcher: &Matcher) -> &'t str {
        let before =
            token_index(&matcher.value).and_then(|index| self.tokens.get(index.checked_sub(1)?));
        before.map_or("", |token| token.text)
    }

    fn aggregation_before(&self, name: &Fragment) -> Fragment {
        let found = self
            .tokens
            .iter()
            .rfind(|token| token.start < name.span.start && token.is_any(AGGREGATORS));
        found.map_or_else(|| name.clone(), Fragment::of)
    }

    fn token(&self, placeholder: &str) -> Option<&'t Token<'t>> {
        self.tokens.get(token_index(placeholder)?)
    }
}

/// An adapter puts the label of a Kubernetes resource there, and never `le`.
fn is_group_by(label: &Token<'_>) -> bool {
    is_adapter_variable(label.text, ".GroupBy")
}

fn number(expr: &Expr) -> Option<f64> {
    match expr {
        Expr::NumberLiteral(literal) => Some(literal.val),
        Expr::Paren(inner) => number(&inner.expr),
        _ => None,
    }
}
