"""Serves a model's components one by one, in the order in which they are refused."""

from kbuild.llm.admission.attention import serve_attention
from kbuild.llm.admission.capabilities import Capabilities
from kbuild.llm.admission.deployment import Deployment
from kbuild.llm.admission.products import serve_product
from kbuild.llm.admission.report import Operation
from kbuild.llm.checkpoints.model import Attention, Model, Projection

Component = Attention | Projection


def components(model: Model, deployment: Deployment) -> list[Component]:
    """Attention, then the experts, then the linear layers, as far as the deployment asks."""
    products = [product for product in model.products if product.kind in deployment.parts]
    attention = model.attentions if "attention" in deployment.parts else ()
    return [*attention, *sorted(products, key=lambda product: product.experts is None)]


def serve(
    component: Component, model: Model, deployment: Deployment, capabilities: Capabilities
) -> Operation:
    if isinstance(component, Projection):
        return serve_product(component, capabilities, activation=model.activation, tp=deployment.tp)
    return serve_attention(
        component,
        capabilities,
        among=model.attentions,
        activation=model.activation,
        kv_dtype=deployment.kv_dtype_of(model),
        tp=deployment.tp,
    )
