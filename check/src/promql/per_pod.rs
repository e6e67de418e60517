//! Tells whether a query's result keeps a series for each pod.

use promql_parser::label::Matcher;
use promql_parser::parser::token::{T_BOTTOMK, T_LAND, T_LIMITK, T_LOR, T_LUNLESS, T_TOPK};
use promql_parser::parser::value::ValueType;
use promql_parser::parser::{
    AggregateExpr, BinaryExpr, Expr, LabelModifier, VectorMatchCardinality, VectorSelector,
};

use super::skeleton::token_index;
use super::token::{Kind, Token};

const POD_LABELS: &[&str] =
    &["pod", "instance", "pod_name", "kubernetes_pod_name", "exported_pod", "k8s_pod_name"];

/// The name of a metric whose pods reach the result unaggregated. `None` where that is in doubt.
pub(super) fn name<'t>(expr: &Expr, tokens: &[Token<'t>]) -> Option<&'t str> {
    match expr {
        Expr::VectorSelector(vector) => selected(vector, tokens),
        Expr::MatrixSelector(matrix) => selected(&matrix.vs, tokens),
        Expr::Aggregate(aggregate) if keeps_pods(aggregate, tokens) => {
            name(&aggregate.expr, tokens)
        }
        Expr::Binary(binary) => of_binary(binary, tokens),
        Expr::Call(call) if call.func.name != "scalar" && !call.func.name.starts_with("absent") => {
            call.args.args.iter().find_map(|argument| name(argument, tokens))
        }
        Expr::Paren(inner) => name(&inner.expr, tokens),
        Expr::Subquery(inner) => name(&inner.expr, tokens),
        Expr::Unary(inner) => name(&inner.expr, tokens),
        _ => None,
    }
}

fn selected<'t>(vector: &VectorSelector, tokens: &[Token<'t>]) -> Option<&'t str> {
    let may_pick_a_pod = |matcher: &Matcher| {
        let Some(label) = token_index(&matcher.name) else { return false };
        let is_equality = tokens.get(label + 1).is_some_and(|operator| operator.is("="));
        // A variable among the matchers is written as a matcher on the brace.
        tokens[label].is("{") || (is_equality && POD_LABELS.contains(&tokens[label].content()))
    };
    let name = tokens.get(token_index(vector.name.as_deref()?)?)?;
    (!vector.matchers.matchers.iter().any(may_pick_a_pod)).then(|| name.content())
}

fn keeps_pods(aggregate: &AggregateExpr, tokens: &[Token<'_>]) -> bool {
    if matches!(aggregate.op.id(), T_TOPK | T_BOTTOMK | T_LIMITK) {
        return matches!(aggregate.param.as_deref(), Some(Expr::NumberLiteral(k)) if k.val > 1.0);
    }
    let token = |label: &String| tokens.get(token_index(label)?);
    match &aggregate.modifier {
        None => false,
        Some(LabelModifier::Include(by)) => {
            by.labels.iter().filter_map(token).any(|label| label.is_any(POD_LABELS))
        }
        Some(LabelModifier::Exclude(without)) => (without.labels.iter().filter_map(token))
            .all(|label| label.kind != Kind::Template && !label.is("instance")),
    }
}

fn of_binary<'t>(binary: &BinaryExpr, tokens: &[Token<'t>]) -> Option<&'t str> {
    let (left, right) = (name(&binary.lhs, tokens), name(&binary.rhs, tokens));
    let has_scalar =
        [&binary.lhs, &binary.rhs].iter().any(|it| it.value_type() == ValueType::Scalar);
    match (binary.op.id(), binary.modifier.as_ref().map(|modifier| &modifier.card)) {
        (T_LAND | T_LUNLESS, _) | (_, Some(VectorMatchCardinality::ManyToOne(_))) => left,
        (_, Some(VectorMatchCardinality::OneToMany(_))) => right,
        (op, _) if op == T_LOR || has_scalar => left.or(right),
        _ => right.and(left),
    }
}
