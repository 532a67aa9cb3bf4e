{# Symbology macros shared by project.qgs and style.qml. #}

{% macro render_options(values) %}
<Option type="Map">
  {% for name, value in values.items() %}
  <Option type="QString" name="{{ name }}" value="{{ value }}"/>
  {% endfor %}
</Option>
{% endmacro %}

{% macro render_symbol(layer, swatch, name) %}
{% if layer.geometry_type == "point" %}
<symbol type="marker" name="{{ name }}" alpha="1">
  <layer class="SimpleMarker" enabled="1">
    {{ render_options({"color": swatch.colour, "size": 1.6, "outline_color": "#333333", "outline_width": 0.1}) }}
  </layer>
</symbol>
{% else %}
<symbol type="fill" name="{{ name }}" alpha="1">
  {# A hairline outline in the fill colour covers antialiasing gaps between adjacent cells. #}
  <layer class="SimpleFill" enabled="1">
    {{ render_options({"color": swatch.colour, "outline_color": "#333333" if layer.outlined else swatch.colour, "outline_width": 0.2 if layer.outlined else 0}) }}
  </layer>
  {% if swatch.hatched %}
  <layer class="SimpleFill" enabled="1" pass="1">
    {{ render_options({"color": "#707070", "style": "b_diagonal", "outline_style": "no"}) }}
  </layer>
  {% endif %}
</symbol>
{% endif %}
{% endmacro %}

{# The second rule highlights the zone of an atlas page. #}
{% macro render_borders(layer) %}
<renderer-v2 type="RuleRenderer" symbollevels="0">
  <rules key="root">
    <rule key="border" symbol="0" label="Border"/>
    <rule key="page" symbol="1" label="Zone of the atlas page" filter="$id = @atlas_featureid"/>
  </rules>
  <symbols>
    {% for width in (0.2, 1) %}
    <symbol type="fill" name="{{ loop.index0 }}" alpha="1">
      <layer class="SimpleFill" enabled="1">
        {{ render_options({"style": "no", "outline_color": "#1d252c", "outline_width": width, "joinstyle": "round"}) }}
      </layer>
    </symbol>
    {% endfor %}
  </symbols>
</renderer-v2>
<labeling type="simple">
  <settings>
    <text-style fieldName="{{ layer.label_column }}" isExpression="0" fontFamily="Arial" fontWeight="50" fontSize="7" fontSizeUnit="Point" textColor="29,37,44,255" textOpacity="1" multilineHeight="0.9">
      <text-buffer bufferDraw="1" bufferSize="0.6" bufferSizeUnits="MM" bufferColor="255,255,255,255" bufferOpacity="0.85" bufferJoinStyle="128"/>
    </text-style>
    <text-format autoWrapLength="14" useMaxLineLengthForAutoWrap="1" multilineAlign="1"/>
    <placement placement="0" centroidInside="1" priority="5"/>
    <rendering drawLabels="1" obstacle="0" minFeatureSize="6"/>
  </settings>
</labeling>
{% endmacro %}

{# QGIS names a standalone layer after its file, so the title becomes a legend heading. #}
{% macro render_symbology(layer, is_standalone) %}
{% set opacity = 1 if is_standalone else layer.opacity %}
{% if layer.label_column %}
{{ render_borders(layer) }}
{% elif layer.is_remote %}
<pipe><rasterrenderer type="singlebandcolordata" band="1" opacity="{{ opacity }}"/></pipe>
{% elif layer.geometry_type != "raster" %}
<renderer-v2 type="RuleRenderer" symbollevels="0">
  <rules key="root">
    {% if is_standalone %}<rule key="heading" label="{{ layer.title }}">{% endif %}
    {% for swatch, expression in layer.rules %}
    <rule key="rule{{ loop.index0 }}" symbol="{{ loop.index0 }}" label="{{ swatch.label }}" filter="{{ expression }}"/>
    {% endfor %}
    {% if is_standalone %}</rule>{% endif %}
  </rules>
  <symbols>
    {% for swatch, _ in layer.rules %}{{ render_symbol(layer, swatch, loop.index0) }}{% endfor %}
  </symbols>
</renderer-v2>
<layerOpacity>{{ opacity }}</layerOpacity>
{% if "path" in layer.fields %}
<fieldConfiguration>
  <field name="path">
    <editWidget type="ExternalResource">
      <config>{{ render_options({"DocumentViewer": 1, "DocumentViewerWidth": 400, "RelativeStorage": 1}) }}</config>
    </editWidget>
  </field>
</fieldConfiguration>
{% endif %}
{% elif layer.style %}
<pipe>
  <rasterrenderer type="singlebandpseudocolor" band="1" alphaBand="{{ 2 if layer.style.flags else -1 }}" opacity="{{ opacity }}">
    <rastershader>
      <colorrampshader colorRampType="DISCRETE" classificationMode="1" clip="0">
        {# Items outside the value range add legend labels without matching any pixel. #}
        {% if is_standalone %}
        <item value="-3e38" color="#ffffff" alpha="0" label="{{ layer.title }}"/>
        {% endif %}
        {% for swatch in layer.style.scale.swatches %}
        <item value="{{ 'inf' if loop.last else layer.style.scale.breaks[loop.index0] }}" color="{{ swatch.colour }}" alpha="255" label="{{ swatch.label }}"/>
        {% endfor %}
        {% for flag in layer.style.flags %}
        <item value="inf" color="#ffffff" alpha="0" label="{{ flag.swatch.label }} (left blank)"/>
        {% endfor %}
      </colorrampshader>
    </rastershader>
  </rasterrenderer>
</pipe>
{% else %}
<pipe>
  <rasterrenderer type="multibandcolor" redBand="1" greenBand="2" blueBand="3" alphaBand="4" opacity="{{ opacity }}"/>
  <rasterresampler maxOversampling="2" zoomedOutResampler="bilinear"/>
</pipe>
{% endif %}
{% endmacro %}
