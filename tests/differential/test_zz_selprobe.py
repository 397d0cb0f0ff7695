from tests.differential.test_selectors import *
from tests.harness.api import ApiError
import time
def test_the_scheduler_gives_the_same_verdicts(bare_world):
    world = bare_world
    expected = dict.fromkeys(TRUE, True) | dict.fromkeys(FALSE, False) | dict.fromkeys(ERROR, "error")
    examples = {f"pod-{number}": example for number, example in enumerate(expected)}
    world.node("a", devices=[{**DEVICE, "name": f"gpu-{number}"} for number in range(len(expected))])
    for name,e in examples.items():
        try: world.pod(name, claim=claim_spec(request(1, spelled_out(e, world.driver), of=world.device_class())))
        except ApiError as x: print("REJ", e, "\n   ", x.message[-200:].replace("\n"," "))
    time.sleep(8)
    for pod in world.list("Pod"):
        if verdict(pod)!=expected[examples[pod.name]]: print("DIFF", examples[pod.name], verdict(pod), pod.condition("PodScheduled"))
